"""`/v1/apps` and `packhouse apps`, on a running service."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from junitparser import JUnitXml

from tests.operators.helpers import described, ops
from tests.support.service import quick_config

pytestmark = pytest.mark.slow

APP = "/v1/apps/notes"


def program(*operators, **facts):
    keys = {name: ["v1/6;0|6;0"] for name in operators}
    return {
        "packages": [
            {"format": "executorch", "name": "m", "operators": operators, "kernel_keys": keys, **facts}
        ]
    }


@pytest.fixture
def api(http):
    assert [http.post("/v1/apps", json={"name": "notes"}).status_code for _ in range(2)] == [201, 200]

    def call(method, path, body=None):
        return http.request(method, APP + path, json=body).raise_for_status().json()

    return call


def test_files_change_only_when_a_model_needs_something_new(api, http):
    def native():
        items = api("GET", "/files")["items"]
        return {each["path"]: each["sha256"] for each in items if "selected" in each["path"]}

    assert api("PUT", "/models/tagger", program("aten::add.out", "aten::mm.out"))["rebuild"]
    before = native()
    update = api("PUT", "/models/tagger", program("aten::add.out") | {"version": "2"})
    assert (update, native()) == ({"rebuild": False, "added": [], "removed": []}, before)
    assert [(each["name"], each["version"]) for each in api("GET", "")["models"]] == [("tagger", "2")]
    assert [each["name"] for each in api("POST", "/prune")["removed"]] == ["aten::mm.out"]
    change = api("PUT", "/models/ranker", program("aten::cat.out", backends=["XnnpackBackend"]))
    assert [each["name"] for each in change["added"]] == ["aten::cat.out", "XnnpackBackend"]
    assert api("GET", "/why?operator=cat")["items"] == [
        {"model": "ranker@1", "how": "root", "chain": ["aten::cat.out"]}
    ]
    assert api("DELETE", "/models/ranker")["rebuild"]
    assert "cat" not in http.get(f"{APP}/files/executorch/selected_operators.yaml").text
    assert [http.delete(APP).status_code for _ in range(2)] == [204, 404]


def test_models_put_at_once_are_all_linked(api, http):
    names = [f"ours::op{number}.out" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: api("PUT", f"/models/{name[6:]}", program(name)), names))
    text = http.get(f"{APP}/files/selected_operators.yaml").text
    assert all(name in text for name in names)


def test_which_shipped_builds_load_a_package(api, http):
    assert api("POST", "/check", program("aten::add.out")) == {"passed": False, "verdicts": []}
    api(
        "PUT",
        "/builds/4.1",
        {"format": "executorch", "operators": "aten::add.out", "runtime_version": "1.3", "backends": []},
    )
    api("PUT", "/models/tagger", program("aten::add.out"))
    api("PUT", "/models/ranker", program("aten::mm.out", backends=["XnnpackBackend"]))
    shipped = api("PUT", "/builds/4.2", {"format": "executorch", "from_app": True, "runtime_version": "1.4"})
    assert (shipped["operators"], shipped["backends"]) == (
        ["aten::add.out", "aten::mm.out"],
        ["XnnpackBackend"],
    )

    report = api(
        "POST", "/check", program("aten::mm.out", backends=["XnnpackBackend"], exporter_version="1.4.1")
    )
    lacks = {each["build"]: [item["kind"] for item in each["missing"]] for each in report["verdicts"]}
    assert (report["passed"], lacks) == (
        False,
        {"4.1": ["operator", "backend", "runtime_version"], "4.2": []},
    )
    assert api("GET", "/builds/4.2/check")["passed"]
    (suite,) = JUnitXml.fromstring(http.get(f"{APP}/builds/4.1/check.xml").content)
    assert {case.name: case.is_passed for case in suite} == {"ranker@1": False, "tagger@1": True}
    http.delete(f"{APP}/builds/4.1").raise_for_status()
    assert [each["build"] for each in api("GET", "/builds")["items"]] == ["4.2"]


def test_only_a_build_that_succeeded_becomes_a_model(api, http, client):
    good, bad = (client.wait(client.submit(quick_config(**orders)).id) for orders in ({}, {"coreml": "miss"}))
    api("PUT", "/models/tagger", {"build_id": good.id})
    assert api("GET", "")["models"][0]["packages"][0]["format"] == "coreml"
    refused = {
        "succeeded can ship": {"build_id": bad.id},
        "exactly one": {},
        "not an operator": program('aten::a"'),
        "not a version": program("aten::add.out", exporter_version="new"),
    }
    for words, body in refused.items():
        reply = http.put(f"{APP}/models/tagger", json=body)
        assert reply.status_code == 422 and words in reply.json()["detail"]


def test_the_commands_give_the_files_of_a_local_merge(service, token, tmp_path):
    def apps(*arguments, expect=0):
        return service.run("apps", *arguments, env={"PACKHOUSE_TOKEN": token}, expect=expect).stdout

    old = described(tmp_path / "old.json", "lite", ["aten::linear"], version="1")
    new = described(tmp_path / "new.json", "lite", ["aten::gelu"])
    assert "+ operator aten::linear: root" in apps("put", "my notes", "old", old)
    apps("pull", "my notes", "--out", tmp_path / "pulled")
    for name in ops("merge", old, "--out", tmp_path / "merged", "--json").json()["changed"]:
        if name != "provenance.json":
            assert (tmp_path / "pulled" / name).read_text() == (tmp_path / "merged" / name).read_text()
    apps("ship", "my notes", "4.2", "--format", "lite", "--operators", tmp_path / "pulled")
    assert json.loads(apps("check", "my notes", "--app-build", "4.2", "--json"))["passed"]
    assert "missing operator aten::gelu" in apps("check", "my notes", new, expect=1)
