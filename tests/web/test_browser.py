"""The pages in headless Chromium. Any console error fails a test."""

import functools
import http.server
import re
import threading
import zipfile

import pytest
import yaml
from playwright.sync_api import expect

from packhouse_shared.hashing import hash_path
from packhouse_shared.records import access
from tests.support.service import quick_config
from tests.web.seeding import NAME, SECTIONS, addresses, attempt_delivery, built, seed, sign_in, web_service
from tests.web.stand_in import HOSTILE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with web_service(tmp_path_factory.mktemp("service"), lease_seconds=1800) as running:
        yield running


@pytest.fixture(scope="module")
def seeded(service):
    token = service.token()
    return token, seed(service, token)


def submit(tab, config):
    tab.get_by_label("config").fill(yaml.safe_dump(config))
    tab.get_by_role("button", name="Submit").click()


def test_submit_watch_and_download(tab, service, token, client, tmp_path):
    sign_in(tab, service, token, "/builds/new")
    for job in ("capture", "coreml"):
        (tmp_path / job).mkdir()
    submit(tab, quick_config("live", capture=f"hold {tmp_path}/capture", coreml=f"hold {tmp_path}/coreml"))
    expect(tab.locator("#log")).to_contain_text("capture of live")
    tab.evaluate("window.isSamePage = true")
    (tmp_path / "capture/go").touch()
    expect(tab.locator("#log")).to_contain_text("convert of live")
    expect(tab.locator("#stages tr", has_text="coreml")).to_contain_text("running")
    assert tab.evaluate("window.isSamePage")
    (tmp_path / "coreml/go").touch()
    expect(tab.locator("#verdict h2")).to_have_text("Passed")

    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "Model.mlpackage.zip"
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall(tmp_path)
    (package,) = client.build(tab.url.rpartition("/")[2]).manifest.packages
    assert hash_path(tmp_path / "Model.mlpackage") == package.sha256


def test_a_mistake_is_shown_at_its_line_and_a_refusal_with_its_cause(tab, service, token, complaints):
    sign_in(tab, service, token, "/builds/new")
    typed = f"\nname: m\ntargts: [coreml]\n# {HOSTILE}\nsource: {{huggingface: a/b}}\nseed: many\n"
    tab.get_by_label("config").fill(typed)
    tab.keyboard.press("Control+Enter")
    expect(tab.get_by_role("alert")).to_contain_text(
        re.compile(r"Line 3\s+targts: .* 'targets'[\s\S]*Line 6\s+seed")
    )
    tab.wait_for_load_state()
    expect(tab.get_by_label("config")).to_have_value(typed)
    selected = "box => box.value.slice(box.selectionStart, box.selectionEnd)"
    assert tab.get_by_label("config").evaluate(selected) == "targts: [coreml]"
    # Chromium logs the page's own status.
    complaints[:] = [each for each in complaints if "status of 422" not in each]

    submit(tab, quick_config(capture="refuse"))
    for text in ("Failed", "depends on its data", "aten.nonzero", "model.py:7", "use a mask", HOSTILE):
        expect(tab.locator("#verdict")).to_contain_text(text)


def test_cancel_then_retry(tab, service, token, client, tmp_path):
    build = client.submit(quick_config(capture=f"hold {tmp_path}"))
    sign_in(tab, service, token, f"/builds/{build.id}")
    tab.get_by_role("button", name="Cancel").click()
    expect(tab.locator("#verdict h2")).to_have_text("Cancelled")
    (tmp_path / "go").touch()
    tab.get_by_role("button", name="Retry").click()
    expect(tab.locator("#verdict h2")).to_have_text("Passed")
    assert [each.status for each in client.builds()] == ["succeeded", "cancelled"]


def test_every_page_keeps_text_as_text_and_fits_a_phone(tab, service, seeded):
    token, ids = seeded
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.emulate_media(color_scheme="dark")
    sign_in(tab, service, token, "/builds")
    quoting = 0
    for address in (*SECTIONS, *addresses(ids), f"/builds?q={HOSTILE}"):
        assert tab.goto(service.url + address).status == 200, address
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert tab.locator(".planted").count() == 0, address
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375, address
        quoting += "onerror=alert(1)>{{7*7}}" in tab.locator("main").text_content()
    assert quoting >= 9
    expect(tab.get_by_label("Search")).to_have_value(HOSTILE)


def test_long_names_push_no_status_or_button_off_a_phone(tab, service, token, client, tmp_path):
    def post(path, **body):
        return client.request("POST", f"/v1{path}", json=body).json()["id"]

    name = "w" * 100
    build = built(client, name, "v" * 40, [{"format": "lite", "name": "t" * 60}])
    client.submit(quick_config(name, capture=f"hold {tmp_path}"))
    hook = post("/webhooks", url=f"https://{'h' * 60}.{'h' * 60}.invalid/")
    shipped = [
        {"build": f"{number}{'b' * 40}", "format": "lite", "operators": "[aten::relu]"} for number in range(4)
    ]
    release = post("/releases", app=name, models=[{"build_id": build.id}], shipped=shipped, publish=True)
    benchmark = post("/benchmarks", build_id=build.id, options={"name": name})
    own = [f"/builds/{build.id}", f"/models/{name}", f"/apps/{name}", f"/releases/{release}"]
    tab.set_viewport_size({"width": 390, "height": 700})
    sign_in(tab, service, token, "/builds")
    for address in (*SECTIONS, *own, f"/benchmarks/{benchmark}", f"/webhooks/{hook}"):
        assert tab.goto(service.url + address).status == 200, address
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390, address
        outside = tab.locator("main :is(.status, .button, button)").evaluate_all(
            "all => all.filter(each => !each.offsetWidth || each.getBoundingClientRect().right > 378)"
            ".map(each => each.outerHTML)"
        )
        assert [each for each in outside if ">Copy<" not in each] == [], address
    (tmp_path / "go").touch()


def revocable(service, project):
    with service.database.write() as connection:
        token_id, secret = access.create_token(connection, project, ["admin"])

    def revoke():
        with service.database.write() as connection:
            access.revoke_token(connection, token_id)

    return secret, revoke


def test_a_revoked_token_leads_to_sign_in_and_back(tab, service, client, complaints):
    build = built(client, "m", targets=["lite"])
    downloads = []
    tab.on("download", lambda download: downloads.append(download))
    secret, revoke = revocable(service, build.project)
    sign_in(tab, service, secret, f"/builds/{build.id}")

    def again_after(role, name):
        nonlocal revoke
        revoke()
        here = tab.url
        tab.get_by_role(role, name=name).click()
        secret, revoke = revocable(service, build.project)
        tab.get_by_label("token").fill(secret)
        tab.get_by_role("button", name="Sign in").click()
        expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
        assert tab.url == here

    again_after("link", "Download")
    again_after("button", "Build again")
    tab.get_by_role("link", name="Edit config").click()
    tab.get_by_label("config").fill(typed := f"# {HOSTILE}\n{yaml.safe_dump(quick_config())}")
    tab.get_by_label("Priority").select_option("nightly")
    again_after("button", "Submit")
    expect(tab.get_by_label("config")).to_have_value(typed)
    expect(tab.get_by_label("Priority")).to_have_value("nightly")
    assert downloads == [] and len(list(client.builds())) == 1
    complaints[:] = [each for each in complaints if "status of 403" not in each]


def test_a_delivery_that_is_sent_again_updates_in_place(tab, service, token, client):
    hook = client.request("POST", "/v1/webhooks", json={"url": "https://receiver.invalid/"}).json()["id"]
    client.request("POST", f"/v1/webhooks/{hook}/ping")
    attempt_delivery(service, hook, 500)
    sign_in(tab, service, token, "/webhooks")
    tab.get_by_role("link", name="1 failed").click()
    tab.get_by_role("button", name="Send again").dblclick()
    expect(tab.locator("tbody .status")).to_have_text("pending")
    tab.get_by_text("ping", exact=True).click()
    assert attempt_delivery(service, hook, 200) and not attempt_delivery(service, hook, 200)
    expect(tab.locator("tbody .status")).to_have_text("delivered")
    expect(tab.locator("tbody pre")).to_be_visible()


def test_the_figures_are_the_recorded_ones(tab, service, seeded):
    token, ids = seeded
    sign_in(tab, service, token, f"/models/{NAME}")
    tab.get_by_role("button", name="Compare").click()
    lite = tab.locator("section", has=tab.get_by_role("heading", name="lite"))
    expect(lite.locator("tr", has_text="PSNR")).to_contain_text(re.compile(r"60.0 dB\s*47.5 dB\s*-12.5 dB"))
    expect(lite.locator("tr", has_text="Latency")).to_contain_text("1.5 ms")
    expect(lite.locator(".chips li")).to_have_text(["+ aten::erf"])

    tab.goto(f"{service.url}/apps/notes")
    cells = tab.locator("#grid .status")
    expect(cells).to_have_text(["can't load", "partly checked", "partly checked", "partly checked"])
    expect(tab.locator("#changes")).to_contain_text("+ operator aten::erf")

    tab.goto(f"{service.url}/benchmarks/{ids['slow']}")
    slower = tab.locator("#regressions tr", has_text="operator aten.relu")
    expect(slower).to_contain_text(re.compile(r"regressed\s*60 µs\s*120 µs\s*\+100.0%"))
    # Another model was timed between its two versions.
    tab.goto(f"{service.url}/benchmarks/{ids['packages']}")
    expect(tab.locator("#regressions tbody")).to_contain_text(re.compile(r"regressed\s*1 ms\s*1.5 ms"))


def test_the_policy_stops_markup_that_got_in_anyway(tab, service, token, complaints):
    sign_in(tab, service, token, "/builds")
    blocked = tab.evaluate("""() => new Promise(resolve => {
        const seen = new Set();
        document.onsecuritypolicyviolation = event => {
            if (seen.add(event.effectiveDirective).size == 3) resolve([...seen]);
        };
        const src = `//localhost:${location.port}/static/icon.svg`;
        document.body.insertAdjacentHTML("beforeend", `<img src=${src} onerror="alert(1)" style="top: 0">`);
        setTimeout(() => resolve([...seen]), 60000);
    })""")
    assert sorted(blocked) == ["img-src", "script-src-attr", "style-src-attr"]
    tab.close()
    complaints[:] = [each for each in complaints if "Content Security Policy" not in each]


def test_another_sites_form_changes_nothing(tab, service, token, client, complaints, tmp_path):
    """It is on another port of the same host, so the browser does send the cookie."""
    sign_in(tab, service, token, "/builds")
    field = f"<textarea name=config>{yaml.safe_dump(quick_config())}</textarea><button>Go</button>"
    (tmp_path / "index.html").write_text(f"<form method=post action={service.url}/builds/new>{field}</form>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        tab.goto(f"http://127.0.0.1:{other.server_port}/")
        tab.get_by_role("button").click()
        expect(tab.locator("main")).to_contain_text("this form came from another site")
        other.shutdown()
    assert list(client.builds()) == []
    tab.close()
    complaints[:] = [each for each in complaints if not re.search("status of 40[34]", each)]
