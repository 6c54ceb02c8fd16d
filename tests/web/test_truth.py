"""What the pages say after things have changed or gone wrong, over plain HTTP and on both databases."""

import html
import re

import pytest
from sqlalchemy import update

from packhouse.client.benchmarks import RunnerClient
from packhouse_shared.bench.rest import Introduction, Offer, Outcome, Report
from packhouse_shared.bench.results import Device, Measurement, Peak
from packhouse_shared.config import load_config
from packhouse_shared.events import Event
from packhouse_shared.records import journal, tables
from tests.support.service import quick_config
from tests.web.seeding import attempt_delivery, built, visitor, web_service

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    with web_service(tmp_path_factory.mktemp("service"), backend, lease_seconds=1800) as running:
        yield running


@pytest.fixture
def pages(service, token):
    return visitor(service, token)


@pytest.fixture
def read(pages):
    """A page's words, as one line."""

    def words(address):
        main = pages.get(address).raise_for_status().text.partition("<main")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", main)).split())

    return words


@pytest.fixture
def send(client):
    def request(path, method="POST", **body):
        return client.request(method, f"/v1{path}", json=body).json()

    return request


def form_text(reply):
    return html.unescape(re.search("<textarea.*?>\n(.*)</textarea>", reply.text, re.S)[1])


def submitted(client, reply):
    return client.wait(reply.headers["location"].rpartition("/")[2])


TYPED = """\
# For the next release.
name: mine
source: {huggingface: org/model}
targets:
  - coreml
  - {format: coreml, compression: int4}  # the small one
"""


@pytest.mark.parametrize("origin", ["the form", "submit", "a client that sends no text"])
def test_an_edited_config_is_the_users_own_and_its_targets_are_named_anew(client, pages, tmp_path, origin):
    (tmp_path / "model.yaml").write_text(TYPED)
    loaded = load_config(tmp_path / "model.yaml")
    if origin == "the form":
        first = submitted(client, pages.post("/builds/new", data={"config": TYPED, "priority": "nightly"}))
    elif origin == "submit":
        first = client.wait(client.submit_config(loaded, "nightly").id)
    else:
        first = client.wait(client.submit(loaded.config.to_json(), priority="nightly").id)
    address = f"/builds/new?like={submitted(client, pages.post(f'/builds/{first.id}/retry')).id}"
    form = pages.get(address)
    assert "<option selected>nightly" in form.text
    assert form_text(form) == TYPED or (origin.endswith("no text") and form_text(form).count("\n") <= 6)
    second = submitted(client, pages.post(address, data={"config": form_text(form).replace("int4", "int8")}))
    assert [each.target for each in second.manifest.packages] == ["coreml", "coreml-int8"]


def test_a_pasted_hub_address_becomes_a_config(client, pages):
    form = pages.post("/builds/new", data={"config": " https://huggingface.co/org/model/tree/v2\r\n"})
    build = submitted(client, pages.post("/builds/new", data={"config": form_text(form)}))
    source = build.manifest.config["source"]
    assert (build.name, source["huggingface"], source["revision"]) == ("model", "org/model", "v2")


def test_an_app_follows_a_rollback_and_the_promotion_after_it(client, send, read):
    for version in "12":
        send("/releases", app="notes", models=[{"build_id": built(client, "m", version).id}], publish=True)
    send("/models/m/channels/beta", "PUT", version="1")
    assert "m 2 in production" in read("/apps/notes")
    send("/models/m/channels/production/rollback")
    assert re.findall(r"m (\d) in production", read("/apps/notes")) == ["1"]
    assert send("/apps/notes", "GET")["models"][0]["version"] == "1"
    send("/models/m/channels/production", "PUT", version="2")
    assert "m 2 in production" in read("/apps/notes")


def test_an_app_shows_its_oldest_builds_failure_and_a_version_that_is_only_built(client, send, read):
    send("/apps", name="notes")
    send("/apps/notes/models/m", "PUT", build_id=built(client, "m", "1", ["lite"], operators="aten::gelu").id)
    for number in range(1, 10):
        linked = "[aten::relu]" if number == 1 else "[aten::gelu]"
        send(f"/apps/notes/builds/b{number}", "PUT", format="lite", operators=linked)
    grid = read("/apps/notes")
    assert "1 shipped build can't load what is in production: b1" in grid
    assert "missing operator aten::gelu" in grid and "Build b2" not in grid and "2 older builds" in grid

    newer = built(client, "m", "2", ["lite"], operators="aten::erf")
    failing = [each for each in send("/apps/notes/check", build_id=newer.id)["verdicts"] if not each["loads"]]
    assert read("/apps/notes").count("missing operator aten::erf") == len(failing) == 9


def test_a_models_page_keeps_production_and_the_order_of_its_versions(client, send, pages):
    ids = {str(number): built(client, "m", str(number), ["lite"]).id for number in range(1, 15)}
    send("/models", build_id=ids["1"])
    send("/models/m/channels/production", "PUT", version="1")
    ids["5"] = built(client, "m", "5", ["lite"]).id
    choices = pages.get("/models/m").text.partition("</select>")[0]
    expected = [(ids[str(number)], str(number)) for number in (*range(14, 2, -1), 1)]
    assert re.findall(r'<option value="(\w+)".*?>(\d+)<', choices) == expected


def test_a_release_shows_its_channel_and_models_and_outlives_its_app(client, send, read, pages):
    models = [{"build_id": built(client, "m", "7").id}]
    address = f"/releases/{send('/releases', app='notes', channel='beta', models=models, publish=True)['id']}"
    assert "beta published m 7" in read("/releases")
    assert "published to beta" in read(address) and "m 7" in read(address)
    assert 'href="/apps/notes"' in pages.get(address).text
    client.request("DELETE", "/v1/apps/notes")
    links = re.findall(r'<a [^>]*href="(/[^"]*)"', pages.get(address).text)
    assert {pages.get(each).status_code for each in links} == {200}


@pytest.fixture
def runner(service, token):
    peak = Peak(10, {"float32": 50, "bfloat16": 400})
    with RunnerClient(service.url, token) as attached:
        attached.attach(
            Introduction(name="r", devices=[Offer(device=Device("cpu", "c", "Linux", 1, {}), peak=peak)])
        )
        yield attached


def timed(send, runner, model, median_us, most=None, **options):
    log = "Operator: aten.relu.default\n" + "".join(f"cnt: 1, ((T([{n}], f32),), {{}})\n" for n in (1, 2, 3))
    benchmark = send("/benchmarks", logs={f"{model}.txt": log}, options={"fresh": True, **options})
    measured = Measurement(status="ok", median_us=median_us, bytes=8000, flops=1000, seconds=0.01)
    while lease := runner.lease():
        outcomes = [Outcome(number=number, measurement=measured) for number in list(lease.cases)[:most]]
        runner.report(Report(benchmark_id=lease.benchmark_id, outcomes=outcomes))
        if most:
            break
    return f"/benchmarks/{benchmark['id']}"


def test_a_baseline_is_of_the_same_models_timed_the_same_way(send, runner, read):
    timed(send, runner, "small", 10)
    other = read(timed(send, runner, "large", 30))
    assert "large succeeded" in other and "regressed" not in other
    assert "float32: roof at 10 GB/s, 50 GFLOP/s" in other and "400 GFLOP/s" not in other
    assert "regressed 30 µs 60 µs" in read(timed(send, runner, "small", 20))
    assert "No baseline" in read(timed(send, runner, "small", 90, dtype="float16"))
    timed(send, runner, "small", 10, name="nightly")
    assert "No baseline" in read(timed(send, runner, "large", 30, name="nightly"))


@pytest.mark.parametrize(
    ("median_us", "running", "cancelled"), [(30, "regressed", "regressed"), (10, "none so far", "incomplete")]
)
def test_an_unfinished_benchmark_says_what_it_has_found(send, runner, read, median_us, running, cancelled):
    timed(send, runner, "net", 10)
    address = timed(send, runner, "net", median_us, most=1)
    assert f"Regressions {running}" in read(address)
    send(f"{address}/cancel")
    assert f"Regressions {cancelled}" in read(address)


def test_benchmarks_that_no_runner_can_do_are_counted(send, runner, read):
    for _ in range(2):
        timed(send, runner, "net", 10, device="cuda")
    assert "benchmarks 0 2 " in read("/runners") and "no attached runner has cuda" in read("/runners")


def test_failed_deliveries_are_counted_filtered_and_sent_again_once(service, send, read, pages):
    hook, twin = (send("/webhooks", url=f"https://receiver.invalid/{path}")["id"] for path in "ab")
    for status, retry_in in ((500, None), (503, 300), (200, None)):
        send(f"/webhooks/{hook}/ping")
        attempt_delivery(service, hook, status, retry_in)
    assert re.search(f"{hook} .* 2 failed .* {twin} .* no failures", read("/webhooks"))
    address = f"/webhooks/{hook}?failing=true"
    assert re.search(
        "retrying 1 attempt, 1 failed .* 503.* Next try in 5 min .* failed .* 500", read(address)
    )
    assert "delivered" not in read(address)
    assert len(send(f"/webhooks/{hook}/deliveries?failing=true", "GET")["items"]) == 2

    action, seen = re.search(
        r'action="(\S+redeliver\S*)">\s*<.*value="(.*?)"', pages.get(address).text
    ).groups()
    for is_due in (True, False):
        back = pages.post(html.unescape(action), data={"seen": seen}).headers["location"]
        assert attempt_delivery(service, hook, 200) == is_due
    assert "delivered 2 attempts" in read(back) and "failed (1)" in read(back)


@pytest.mark.parametrize("path", ["coreml/Model.mlpackage", "coreml/Model.mlpackage/Data/weights%20%231.bin"])
def test_a_damaged_download_is_an_error_page(service, client, pages, path):
    build = built(client, "m", targets=["coreml"])
    blobs, sha256 = tables.blobs, client.artifacts(build.id)[0].sha256
    with service.database.write() as connection:
        # To the reader, a stored file that is longer than its record says.
        connection.execute(update(blobs).filter_by(project=build.project, sha256=sha256).values(size=9))
    reply = pages.get(f"/builds/{build.id}/files/{path}")
    assert reply.status_code == 500 and "is damaged. Building the model again" in reply.text
    assert "content-disposition" not in reply.headers


def test_only_a_token_that_can_build_it_again_is_offered_that(service, client, tmp_path):
    (tmp_path / "m.py").write_text("def build(): ...")
    config = quick_config() | {"source": {"python": "m.py:build"}}
    code = client.wait(client.submit(config, {"m.py": client.upload(tmp_path / "m.py")}).id)
    limited = visitor(service, service.token("read", "build", project=code.project))
    for build, offered in ((code, False), (built(client, "hub"), True)):
        text = limited.get(f"/builds/{build.id}").text
        assert ("Edit config" in text, "Build again" in text) == (offered, offered)


def test_a_passed_build_no_longer_waits_for_a_worker(service, client, read):
    build = built(client, "m")
    with service.database.write() as connection:
        journal.add_events(
            connection, build.id, [Event(stage="job", status="progress", message="is stopping")]
        )
    assert "is stopping" not in read(f"/builds/{build.id}")


def test_search_ignores_the_case_of_any_letter(client, read):
    for name in ("Café 2+", "Ωμέγα", "cafe"):
        built(client, name, targets=["lite"])
    for typed in ("CAFÉ", "cafe\u0301", "É+2%2B"):
        assert re.findall(r"Café|Ωμέγα|cafe", read(f"/builds?q={typed}")) == ["Café"]
    assert "Ωμέγα" in read("/builds?q=ΩΜΈ") and "No build matches" in read("/builds?q=(é.*")


def test_a_wrong_address_gets_a_page_but_the_api_keeps_its_json(pages):
    assert pages.get("/builds/?q=a").headers["location"] == "/builds?q=a"
    for address, status in (("/nope", 404), ("/static/nope", 404), ("/sign-out", 405), ("/a%00", 400)):
        reply = pages.get(address)
        assert (reply.status_code, reply.headers["content-type"][:9]) == (status, "text/html"), address
    assert pages.get("/v1/nope").headers["content-type"] == "application/problem+json"
