"""The registry, delivery, measurements and triggers, on both databases."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from packhouse.client import RequestError
from packhouse.client.benchmarks import RunnerClient
from packhouse.records import retention
from packhouse_shared.bench.rest import Introduction, Outcome, Report
from packhouse_shared.bench.results import DeviceCheck
from packhouse_shared.store import open_store
from tests.release.stand_in import blockers
from tests.support.servers import wait_for
from tests.support.service import Service

pytestmark = pytest.mark.slow

LITE = {"format": "lite"}
WHOLE = LITE | {"operators": "include_all_operators: true"}


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    """These runners send no heartbeats, so a lease must outlast any test."""
    with Service(tmp_path_factory.mktemp("service"), backend, lease_seconds=1800) as running:
        yield running


def test_a_version_never_changes(team):
    first = team.client.register(team.build())
    assert team.client.register(team.build()).build_id == first.build_id, "the same files again"
    other = team.build(targets=["coreml"])
    with pytest.raises(RequestError, match="never changes") as caught:
        team.client.register(other)
    assert caught.value.status == 409
    assert blockers(team.release(other, publish=True).verdict) == [("failed", "version: m")]
    with pytest.raises(RequestError, match="only one that succeeded"):
        team.client.register(team.build(version=2, lite="miss"))
    assert team.client.model("m").channels == {}


def test_of_two_releases_that_race_for_a_version_one_is_published(team):
    builds = team.build(), team.build(targets=["coreml"])
    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(lambda build: team.release(build, publish=True), builds))
    assert sorted((each.status, each.published) for each in ended) == [("blocked", False), ("passed", True)]


def test_a_list_in_a_request_may_be_as_an_editor_saved_it(team):
    candidate = {"build": "1", "operators": "\ufeffaten::relu\r\naten::add.Tensor\r\n"} | LITE
    assert team.release(team.build(), candidate=[candidate], publish=True).published
    [shipped] = team.http.get("/v1/apps/notes/builds").json()["items"]
    assert shipped["operators"] == ["aten::add.Tensor", "aten::relu"]


def test_promote_and_roll_back_with_a_log(team):
    for version in ("1", "1.10", "2"):
        team.client.register(team.build(version=version))
        for _ in range(2):
            team.client.promote("m", version, "Production")
    team.client.promote("m", "2", "staging")
    assert team.client.roll_back("m", "production", note="crashes").channels == {
        "production": ["1.10", "1"],
        "staging": ["2"],
    }
    for _ in range(2):
        assert team.client.roll_back("m", "production", to="1").channels["production"] == ["1"]
    for words, refused in {
        "no earlier version": lambda: team.client.roll_back("m", "production"),
        "not on production": lambda: team.client.roll_back("m", "production", to="2"),
        "no version '3'": lambda: team.client.promote("m", "3", "staging"),
    }.items():
        with pytest.raises(RequestError, match=words):
            refused()
    page = team.http.get("/v1/models/m/log?limit=2").json()
    assert [(each["action"], each["previous"], each["version"], each["note"]) for each in page["items"]] == [
        ("rollback", "1.10", "1", ""),
        ("rollback", "2", "1.10", "crashes"),
    ]
    assert page["items"][0]["by"].startswith("pipeline (")
    assert len(team.http.get("/v1/models/m/log", params={"cursor": page["next_cursor"]}).json()["items"]) == 7


def test_a_version_that_was_rolled_back_blocks_until_it_is_promoted_again(team):
    builds = [team.build(version=each) for each in (1, 2, 3)]
    assert all(team.release(each, publish=True).published for each in builds)
    team.client.roll_back("m", "production", to="1")
    team.client.promote("m", "3", "beta")
    for build, channel in ((builds[1], "production"), (builds[2], "production"), (builds[1], "beta")):
        ended = team.release(build, publish=True, channel=channel)
        assert blockers(ended.verdict) == [("failed", "rollback: m")] and not ended.published
    assert team.client.model("m").channels == {"beta": ["3"], "production": ["1"]}
    assert team.release(builds[0], publish=True).published
    assert team.release(builds[2], channel="beta", publish=True).published
    team.client.promote("m", "2", "production")
    assert team.release(builds[1], publish=True).published


def test_a_candidate_cannot_hide_the_shipped_build_whose_name_it_takes(team):
    team.release(team.build(), candidate=[WHOLE | {"build": "4.2"}], publish=True)
    apple = team.build(version=2, targets=["coreml"])
    ended = team.release(apple, candidate=[{"build": "4.2", "format": "coreml"}], publish=True)
    assert blockers(ended.verdict) == [("failed", "shipped: m (coreml) on 4.2")]
    assert "give the candidate a new name" in ended.verdict.blockers[0].message


def test_only_a_published_release_changes_anything_or_is_grown_from(team, service):
    one, two = team.build(), team.build(version=2)
    builder = service.http(service.token("build", project=team.project))
    request = {"app": "notes", "models": [{"build_id": one}]}
    assert builder.post("/v1/releases", json=request | {"publish": True}).status_code == 403
    replies = [builder.post("/v1/releases", json=request, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert [(each.status_code, each.json()["id"]) for each in replies] == [
        (code, replies[0].json()["id"]) for code in (201, 200)
    ]
    assert team.http.get("/v1/models").json()["items"] == team.http.get("/v1/apps").json()["items"] == []

    def growth():
        findings = team.release(two, checks={"max_growth": "0%"}).verdict.findings
        return [each.outcome for each in findings if each.check == "growth"]

    assert growth() == ["unchecked"]
    team.release(one, publish=True)
    assert growth() == ["passed"]
    assert "no app 'notse'" in team.release(two, app="notse").verdict.warnings[0]
    with pytest.raises(RequestError, match="spells 'Notes' as 'notes'"):
        team.release(two, app="Notes")
    assert [model["version"] for model in team.http.get("/v1/apps/notes").json()["models"]] == ["1"]


def test_delivery(team, service):
    installed = service.http(service.token("deliver", project=team.project))
    address = "/v1/delivery/apps/notes/4.2/m"
    team.release(team.build(), candidate=[WHOLE | {"build": "4.2"}], publish=True)
    first = installed.get(address)
    known = {"If-None-Match": f'"other", W/{first.headers["etag"]}'}
    assert installed.get(address, headers=known).status_code == 304

    team.release(team.build(version=2), publish=True)
    team.client.promote(
        "m", team.client.register(team.build(version=3, targets=["coreml"])).version, "production"
    )
    offer = installed.get(address, headers=known).json()
    assert offer["version"] == "2", "the newest that it can load"
    (file,) = offer["files"]
    content = installed.get(file["url"]).content
    assert hashlib.sha256(content).hexdigest() == file["sha256"]
    rest = installed.get(file["url"], headers={"Range": "bytes=4000-"})
    assert (rest.status_code, rest.headers["content-range"], rest.content) == (
        206,
        "bytes 4000-4095/4096",
        content[4000:],
    )
    assert installed.get(file["url"], headers={"Range": "bytes=4096-"}).status_code == 416

    team.client.roll_back("m", "production", to="1")
    assert installed.get(address, headers=known).status_code == 304
    assert (
        installed.get(file["url"]).status_code
        == installed.get(f"{address}?channel=staging").status_code
        == 404
    )
    assert installed.get(f"/v1/blobs/{file['sha256']}").status_code == 403


def measure(runner, median_us, agrees=True, tokens_per_second=None):
    lease = wait_for(runner.lease, "work for the runner")
    ((number, work),) = lease.packages.items()
    result = work.unmeasured("ok", None)
    result.method, result.median_us, result.probe_us, result.peak_memory_bytes = (
        "forward",
        median_us,
        1.0,
        50_000_000,
    )
    result.tokens_per_second = tokens_per_second
    result.verification = DeviceCheck(agrees, 40.0, 8, [] if agrees else ["too far off"], "device")
    runner.report(
        Report(benchmark_id=lease.benchmark_id, outcomes=[Outcome(number=number, packages=[result])])
    )


def test_a_release_gates_on_tokens_a_second(team, service):
    def checks(**limits):
        return {"runners": {"name": "pixel", **limits}}

    with RunnerClient(service.url, team.token) as runner:
        runner.attach(Introduction(name="pixel", devices=[], runtimes=["lite"]))
        one = team.build()
        started = team.start(one, checks=checks(min_tokens_per_second=30, min_prompt_tokens_per_second=100))
        measure(runner, 40_000.0, tokens_per_second=25.0)
        blockers = team.client.wait_for_release(started).verdict.blockers
        assert [(each.check, each.outcome) for each in blockers] == [
            ("decoding", "failed"),
            ("prompt", "unmeasured"),
        ]
        assert team.start(one, checks=checks(min_tokens_per_second=20)).status == "passed"


def test_a_release_has_its_packages_measured_on_the_runner_it_names(team, service):
    checks = {
        "runners": {"name": "Pixel", "max_latency": "20ms", "max_memory": "60 MB", "max_regression": "10%"}
    }
    one = team.build()
    absent = team.release(one, checks=checks | {"on_device": True}, runner_timeout="1ms")
    assert {(each.outcome, each.check) for each in absent.verdict.blockers} == {
        ("unmeasured", check) for check in ("device", "latency", "memory", "regression")
    }
    with RunnerClient(service.url, team.token) as runner:
        runner.attach(Introduction(name="pixel", devices=[], runtimes=["lite"]))
        started = team.start(one, checks=checks, publish=True)
        measure(runner, 15_000.0)
        assert team.client.wait_for_release(started).published
        assert team.start(one, checks=checks | {"on_device": True}).status == "passed", (
            "nothing is measured twice"
        )

        # The stand-in's bytes follow from the target's name.
        slower = team.build(version=2, targets=[LITE | {"name": "slower"}])
        started = team.start(slower, checks=checks)
        measure(runner, 21_000.0, agrees=False)
        found = {each.check: each for each in team.client.wait_for_release(started).verdict.blockers}
        assert (found["latency"].value, found["regression"].value) == pytest.approx((0.021, 0.4))
        assert "memory" not in found

        started = team.start(slower, checks={"on_device": True})
        measure(runner, 21_000.0, agrees=False)
        (failed,) = team.client.wait_for_release(started).verdict.blockers
        assert (failed.outcome, failed.on) == ("failed", "pixel") and "too far off" in failed.message


def test_a_signed_call_starts_one_release_check(team, service, project):
    for version in (1, 2):
        team.client.register(team.build(version=version))
    team.client.promote("m", "1", "staging")
    file = project.release({"name": "m", "channel": "staging"})
    url, secret = team.run("triggers", "add", file, "--publish").stdout.split()

    def call(message_id, data, key=secret, age=0, sent=None):
        body, at = json.dumps(data), datetime.now(UTC) - timedelta(minutes=age)
        headers = {"webhook-id": message_id, "webhook-timestamp": str(int(at.timestamp()))}
        headers["webhook-signature"] = Webhook(key).sign(message_id, at, body)
        return service.http().post(url, content=sent or body, headers=headers)

    refused = [
        call("a", {}, key=b"another"),
        call("a", {}, age=10),
        call("a", {}, sent="[]"),
        service.http().post(url),
    ]
    assert [reply.status_code for reply in refused] == [401] * 4
    assert [
        call("a", data).status_code for data in ([], {"versions": {"n": "1"}}, {"versions": {"m": "9"}})
    ] == [422] * 3
    assert team.http.get("/v1/releases").json()["items"] == []

    first = call("a", {"type": "training.done"}).json()
    assert first["published"] and call("a", {"type": "training.done"}).json()["id"] == first["id"]
    assert call("b", {"versions": {"m": 2}}).json()["published"]
    assert team.client.model("m").channels["production"] == ["2", "1"]
    team.http.delete(f"/v1/triggers/{url.rpartition('/')[2]}")
    assert call("c", {}).status_code == 401


def test_collection_keeps_what_a_lock_or_the_registry_names(team, service):
    pinned, registered, blocked = team.build("a"), team.build("b"), team.build("c")
    team.release(pinned)
    team.client.register(registered)
    team.release(blocked, checks={"max_size": 1})
    retention.collect(service.database, open_store(service.settings), 0, 3600)
    assert {build.id for build in team.client.builds()} == {pinned, registered}
