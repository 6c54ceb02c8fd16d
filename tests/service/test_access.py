"""Every route, walked with no token, the wrong scope and the wrong project; and the limits on requests."""

import hashlib
import json
import re
from urllib.parse import quote

import pytest

from packhouse.client import RequestError
from packhouse_shared.records import access
from packhouse_shared.records.access import Scope
from tests.service.seeds import seed
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow

PUBLIC = {"/healthz", "/readyz", "/metrics", "/schemas/config.json", "/schemas/release.json"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def owner(service):
    return service.token(project="owner")


@pytest.fixture(scope="module")
def values(service, owner):
    return seed(service.client(owner))


@pytest.fixture(scope="module")
def routes(service, values):
    """The method, the address of something of the owner's, and the description of every operation."""
    found = []
    for template, operations in service.http().get("/openapi.json").json()["paths"].items():
        unknown = set(re.findall(r"{(\w+)}", template)) - set(values)
        assert not unknown, f"{template}: give {unknown} a value in seeds.py"
        address = template.format_map({name: quote(str(value)) for name, value in values.items()})
        found += [(method.upper(), address, operation) for method, operation in operations.items()]
    return [route for route in found if route[1] not in PUBLIC]


def test_every_route_needs_a_live_token(service, routes):
    with service.database.write() as connection:
        _, expired = access.create_token(connection, "owner", ["admin"], seconds=-1)
        token_id, revoked = access.create_token(connection, "owner", ["admin"])
    assert service.http(revoked).get("/v1/builds").status_code == 200
    service.run("token", "revoke", token_id)
    for http in map(service.http, (None, "ph_wrong", expired, revoked)):
        for method, address, _ in routes:
            reply = http.request(method, address)
            assert (reply.status_code, reply.headers.get("www-authenticate")) == (401, "Bearer"), address


@pytest.mark.parametrize("stream", ["events", "logs"])
def test_an_open_stream_ends_with_its_token(service, owner, hold, stream):
    with service.database.write() as connection:
        token_id, secret = access.create_token(connection, "owner", ["read"])
    client = service.client(owner)
    build = client.submit(quick_config(capture=hold.order))
    with service.http(secret).stream("GET", f"/v1/builds/{build.id}/{stream}?follow=true") as reply:
        chunks = reply.iter_text()
        assert next(chunks)
        with service.database.write() as connection:
            access.revoke_token(connection, token_id)
        hold.release()
        assert "convert" not in "".join(chunks)
    assert client.wait(build.id).status == "succeeded"


def test_every_route_needs_its_scope(service, routes):
    for method, address, operation in routes:
        needed = set(operation["security"][0]["token"])
        assert needed, f"{method} {address} names no scope"
        others = service.token(*(set(Scope) - needed - {Scope.ADMIN}), project="owner")
        assert service.http(others).request(method, address).status_code == 403, f"{method} {address}"


def test_no_route_shows_another_projects_things(service, owner, values, routes, http):
    """A stranger gets just what they would get if the thing did not exist."""
    identifiers = [values["build_id"], values["sha256"]]
    for method, address, operation in routes:
        reply = http.request(method, address)
        named = any(parameter["in"] == "path" for parameter in operation.get("parameters", ()))
        if not named:
            assert not any(identifier in reply.text for identifier in identifiers), address
        elif "requestBody" not in operation and reply.status_code != 422:
            assert reply.status_code == 404, f"{method} {address}"
            if method == "GET":
                assert service.http(owner).get(address).status_code != 404, address
        else:
            assert reply.status_code in (404, 422), f"{method} {address}"


def test_knowing_a_hash_is_not_enough(client, values):
    with pytest.raises(RequestError, match="has not been uploaded"):
        client.submit(quick_config() | {"samples": "s.npz"}, {"s.npz": values["sha256"]})


def test_code_and_the_top_priority_need_scopes_of_their_own(service, tmp_path):
    plain = service.client(service.token("build", project="coders"))
    (tmp_path / "model").write_text("x")
    files = dict.fromkeys(("m.py", "m.pt2", "m.pt"), plain.upload(tmp_path / "model"))
    trusted = service.client(service.token("build", "run-code", project="coders"))
    for source in ({"python": "m.py:build"}, {"file": "m.pt2"}, {"file": "m.pt"}):
        with pytest.raises(RequestError, match="run-code scope"):
            plain.submit(quick_config() | {"source": source}, files)
        assert trusted.submit(quick_config() | {"source": source}, files).id
    with pytest.raises(RequestError, match="release scope"):
        plain.submit(quick_config(), priority="release")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b" " * (2 * 2**20 + 1), 413, "limit of 2,097,152 bytes"),
        (b"[" * 40 + b"]" * 40, 400, "32 levels"),
        (b"[" * 500_000, 400, "32 levels"),
        (b'{"config": {"name": "\\u0000"}}', 400, "NUL"),
        (b'{"config": {"\\ud800": 1}}', 400, "surrogate"),
        (b'{"config": {"seed": NaN}}', 400, "NaN"),
        (b'{"config": ', 400, "not JSON"),
        (json.dumps({"config": quick_config() | {"target": 1}}).encode(), 422, "did you mean 'targets'"),
    ],
    ids=["large", "deep", "deeper", "nul", "surrogate", "nan", "cut", "misspelt"],
)
def test_bad_bodies_get_a_problem(http, body, status, words):
    for content in (body, iter([body])):
        reply = http.post("/v1/builds", content=content, headers=JSON)
        assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
        assert reply.json()["status"] == status and words in reply.json()["detail"]


def test_the_rate_and_blob_size_limits(tmp_path):
    with Service(tmp_path, token="operator", requests_per_second=1, max_blob_size="1 KiB") as service:
        hasty = service.http(service.token())
        refusal = next(reply for _ in range(500) if (reply := hasty.get("/v1/builds")).status_code != 200)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        operator = service.http("operator")
        for content, status in ((bytes(1024), 201), (bytes(1025), 413)):
            address = f"/v1/blobs/{hashlib.sha256(content).hexdigest()}"
            assert operator.put(address, content=iter([content])).status_code == status
