"""Access, search and downloads over plain HTTP, on both databases."""

import hashlib
import html
import re

import pytest
from sqlalchemy import insert

from packhouse_shared.records import access, tables
from tests.support.service import quick_config
from tests.web.seeding import SECTIONS, addresses, built, seed, visitor, web_service

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    with web_service(tmp_path_factory.mktemp("service"), backend, lease_seconds=1800) as running:
        yield running


@pytest.fixture(scope="module")
def ids(service):
    return seed(service, service.token(project="owner"))


@pytest.fixture(scope="module")
def private(ids):
    build = f"/builds/{ids['first']}"
    return [
        *addresses(ids),
        f"{build}/log",
        f"{build}/files/lite/Model.mlpackage",
        f"{build}/files/manifest.json",
    ]


@pytest.fixture(scope="module")
def actions(service, ids):
    deliveries = service.http(service.token(project="owner")).get(f"/v1/webhooks/{ids['webhook']}/deliveries")
    return [
        f"/builds/new?like={ids['first']}",
        f"/builds/{ids['first']}/cancel",
        f"/builds/{ids['first']}/retry",
        f"/benchmarks/{ids['waiting']}/cancel",
        f"/webhooks/{ids['webhook']}/deliveries/{deliveries.json()['items'][0]['id']}/redeliver",
    ]


def test_each_page_is_its_projects_alone(service, private, actions):
    owner, stranger = visitor(service, service.token(project="owner")), visitor(service, service.token())
    for address in (*SECTIONS, *private):
        reply = owner.get(address)
        assert reply.status_code == 200, address
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert service.http().get(address).headers["location"].startswith("/sign-in?next=%2F")
    for address in SECTIONS:
        assert 'class="empty"' in stranger.get(address).text, address
    assert {stranger.get(address).status_code for address in private} == {404}
    assert {stranger.post(address).status_code for address in actions} == {404}
    assert owner.get("/v1/builds").status_code == 401


def test_actions_need_their_scope_and_our_own_form(service, actions):
    reader = visitor(service, service.token("read", project="owner"))
    admin = visitor(service, service.token(project="owner"))
    assert reader.get("/webhooks").status_code == 403
    assert {reader.post(address).status_code for address in actions} == {403}
    assert [admin.post(address).status_code for address in actions] == [422, 303, 303, 303, 303]
    del admin.headers["Origin"]
    foreign = ({}, {"Origin": "null"}, {"Origin": f"{service.url}0"}, {"Sec-Fetch-Site": "same-site"})
    for address in (*actions, "/sign-in", "/sign-out"):
        assert {admin.post(address, headers=each).status_code for each in foreign} == {403}, address


def test_signing_in_and_out(service):
    with service.database.write() as connection:
        token_id, token = access.create_token(connection, "leaving", ["read"])
    http = visitor(service, token)
    for wrong in ("", "ph_wrong", service.token("runner")):
        reply = http.post("/sign-in", data={"token": wrong})
        assert (reply.status_code, reply.headers.get("set-cookie")) == (403, None)
    for wanted in ("//elsewhere.invalid", "/\\elsewhere.invalid", "https://elsewhere.invalid", "/\t/x"):
        assert http.post("/sign-in", data={"token": token, "next": wanted}).headers["location"] == "/builds"
    proxied = {"Origin": service.url.replace("http", "https")}
    cookie = service.http().post("/sign-in", data={"token": token}, headers=proxied).headers["set-cookie"]
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    assert [http.post("/sign-out").status_code, http.get("/builds").status_code] == [303, 303]

    http = visitor(service, token)
    service.run("token", "revoke", token_id)
    assert http.get("/builds").status_code == 303


def test_search_filters_and_pages(service):
    http = visitor(service, service.token(project="many"))
    fixed = {"project": "many", "priority": "normal", "config": {}, "created_at": 0}
    rows = [
        fixed
        | {
            "id": f"{n:04x}{0:020}",
            "name": ("Text_encoder", "text-decoder", "Écran")[n % 3],
            "version": f"v{n}",
        }
        | {"status": "succeeded" if n % 2 else "failed"}
        for n in range(120)
    ]
    with service.database.write() as connection:
        connection.execute(insert(tables.builds), rows)

    def found(query):
        numbers = []
        while query:
            text = http.get(f"/builds?{query}").text
            numbers += [int(each, 16) for each in re.findall(r'href="/builds/(\w{4})0{20}"', text)]
            following = re.search(r'rel="next" href="\?(.*?)"', text)
            query = following and html.unescape(following[1])
        return numbers

    newest = range(119, -1, -1)
    assert found("q=TEXT") == [n for n in newest if n % 3 != 2]
    assert found("status=failed") == [n for n in newest if n % 2 == 0]
    assert found("q=t_&status=failed") == [n for n in newest if n % 6 == 0]
    assert found("q=Écran+v11") == [119, 116, 113, 110, 11]
    assert (found(f"q={rows[77]['id']}"), found("q=%25")) == ([77], [])
    assert http.get("/builds?status=lost").status_code == 422


def test_an_edited_config_keeps_the_earlier_files_and_the_scope_that_they_need(service):
    token = service.token(project="code")
    client, code = service.client(token), b"def build(): ..."
    client.request("PUT", f"/v1/blobs/{hashlib.sha256(code).hexdigest()}", content=code)
    config = quick_config("own") | {"source": {"python": "model.py:build"}}
    first = client.wait(client.submit(config, {"model.py": hashlib.sha256(code).hexdigest()}).id)
    http, address = visitor(service, token), f"/builds/new?like={first.id}"
    text = html.unescape(re.search("<textarea.*?>(.*)</textarea>", http.get(address).text, re.S)[1])
    edited = {"config": text.replace("version: '1'", "version: 1.10").replace("\n", "\r\n")}

    assert "`packhouse submit` uploads those" in http.post("/builds/new", data=edited).text
    limited = visitor(service, service.token("read", "build", project="code"))
    assert {
        limited.post(each, data=edited).status_code for each in (address, f"/builds/{first.id}/retry")
    } == {403}
    second = client.wait(http.post(address, data=edited).headers["location"].rpartition("/")[2])
    assert (second.version, second.manifest.source.sha256) == ("1.10", first.manifest.source.sha256)


@pytest.mark.parametrize(
    "body", [b"config=%00", b"config=%ff", b"\xff", b"a=1&" * 99, b"config=" + b"[" * 999]
)
def test_a_bad_form_gets_a_page_that_says_so(service, token, body):
    reply = visitor(service, token).post("/builds/new", content=body)
    assert reply.status_code in (400, 422)
    assert reply.headers["content-type"].startswith("text/html")


def test_a_rejected_package_is_named_as_such(service, token, client):
    build = built(client, "close", coreml="miss")
    reply = visitor(service, token).get(f"/builds/{build.id}/files/rejected/coreml/Model.mlpackage")
    assert reply.headers["content-disposition"] == "attachment; filename*=UTF-8''rejected-Model.mlpackage.zip"


def test_with_no_token_the_pages_are_open_to_this_machine_only(tmp_path):
    with web_service(tmp_path) as service:
        http = service.http()
        assert "No builds yet" in http.get("/", follow_redirects=True).text
        assert http.get("/builds", headers={"Host": "rebound.invalid"}).status_code == 403
