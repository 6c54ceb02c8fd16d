"""A build's life through the API, alike in both modes."""

import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from packhouse.client import RequestError
from packhouse_shared.hashing import hash_path
from tests.support.quick_pipeline import weights
from tests.support.servers import wait_for
from tests.support.service import quick_config

pytestmark = pytest.mark.slow


def run(client, config, files=None):
    return client.wait(client.submit(config, files).id)


def test_a_build_gives_every_targets_files(client, tmp_path):
    events = []
    build = client.wait(client.submit(quick_config("tiny", ["coreml", "executorch"])).id, events.append)
    client.download(build.id, tmp_path)

    assert build.status == "succeeded" and build.created_at <= build.started_at <= build.finished_at
    assert json.loads((tmp_path / "manifest.json").read_text()) == build.manifest.model_dump(mode="json")
    assert [package.target for package in build.manifest.packages] == ["coreml", "executorch"]
    for package in build.manifest.packages:
        assert hash_path(tmp_path / package.path) == package.sha256
        assert (tmp_path / package.path / "Data/weights #1.bin").read_bytes() == weights(
            "tiny", package.target
        )
    assert [(event.stage, event.status) for event in events[:2]] == [
        ("capture", "started"),
        ("capture", "finished"),
    ]
    assert len(events) == 6
    assert client.logs(build.id)[0] == "[capture] capture of tiny"
    assert len(client.logs(build.id, after=1)) == 2


def test_targets_run_side_by_side(client, service, hold):
    build = client.submit(quick_config(targets=["coreml", "lite"], coreml=hold.order, lite=hold.order))
    arrivals = hold.wait(2)
    assert {job for _, job, _ in arrivals} == {"coreml", "lite"}
    assert len({pid for *_, pid in arrivals}) == (2 if service.fleet else 1)
    assert client.build(build.id).status == "running"


def test_events_and_logs_are_live_and_resume(client, http, hold):
    build = client.submit(quick_config("live", coreml=hold.order))
    with http.stream("GET", f"/v1/builds/{build.id}/logs?follow=true") as logs:
        lines = logs.iter_lines()
        assert [next(lines), next(lines)] == ["[capture] capture of live", "[coreml] convert of live"]
        hold.release()
        assert list(lines) == []
    reply = http.get(f"/v1/builds/{build.id}/events", headers={"Last-Event-ID": "3"})
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert [line for line in reply.text.split("\n") if line.startswith(("id", "event"))] == [
        "id: 4",
        "event: end",
    ]


def test_a_failed_target_leaves_the_others(client, tmp_path):
    build = run(
        client,
        quick_config(targets=["coreml", "executorch", "lite"], coreml="miss", lite="raise RefusedError"),
    )
    client.download(build.id, tmp_path)
    assert (build.status, build.error) == ("failed", None)
    assert [failure.target for failure in build.manifest.failures] == ["coreml", "lite"]
    assert sorted(os.listdir(tmp_path)) == ["executorch", "manifest.json", "rejected"]
    assert [job.attempts for job in client.jobs(build.id)] == [1, 1, 1, 1]


def test_only_machine_faults_are_retried_and_not_for_ever(client):
    builds = [
        client.submit(quick_config(capture=f"raise {kind}Error")) for kind in ("Machine", "Limit", "Input")
    ]
    fault, refused, wrong = (client.wait(build.id) for build in builds)
    assert [client.jobs(build.id)[0].attempts for build in builds] == [3, 1, 1]
    assert fault.error.kind == "MachineError" and "gave up after 3 attempts" in fault.error.message
    assert refused.error is None and refused.manifest.failures[0].stage == "capture"
    assert wrong.error.kind == "InputError" and wrong.manifest is None


def test_cancel_stops_the_work_and_is_final(client, service, hold):
    build = client.submit(quick_config(targets=["coreml", "lite"], coreml=hold.order, lite=hold.order))
    hold.wait(2)
    assert client.cancel(build.id).status == "cancelled"
    # Both of the service's places were taken, so this ends only once one was given up.
    finished = run(client, quick_config())
    assert client.cancel(finished.id).status == "succeeded"
    assert client.wait(build.id).status == "cancelled"
    assert client.artifacts(build.id) == []


def test_identical_submissions_share_one_run(service, token, client, hold):
    config = quick_config(capture=hold.order)
    clients = [service.client(token) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda each: each.submit(config).id, clients))
    assert len(ids) == 1
    assert client.submit(config, priority="release").priority == "release"
    hold.release()
    client.wait(ids.pop())
    assert len(hold.arrivals()) == 1


def test_a_bad_submission_in_a_burst_fails_alone(http):
    missing = {"config": quick_config() | {"samples": "s.npz"}, "files": {"s.npz": "0" * 64}}
    bodies = [missing if number % 3 else {"config": quick_config()} for number in range(18)]
    with ThreadPoolExecutor(18) as pool:
        replies = list(pool.map(lambda body: http.post("/v1/builds", json=body), bodies))
    assert [reply.status_code for reply in replies] == [201, 422, 422] * 6
    assert [reply.json()["name"] for reply in replies[::3]] == [
        body["config"]["name"] for body in bodies[::3]
    ]


def test_results_are_reused_within_a_project_only(service, client, tmp_path):
    def reused(who, source):
        (tmp_path / "model.py").write_text(source)
        config = quick_config("same") | {"source": {"python": "model.py:build"}}
        build = run(who, config, {"model.py": who.upload(tmp_path / "model.py")})
        assert build.status == "succeeded" and len(who.artifacts(build.id)) == 2
        return [job.reused for job in who.jobs(build.id)]

    assert reused(client, "a") == [False, False]
    assert reused(client, "a") == [False, True]
    # Code always runs. What follows is reused if the code gave the same capture.
    assert reused(client, "b") == [False, False]
    assert reused(service.client(service.token()), "a") == [False, False]


@pytest.mark.parametrize(("revision", "pinned"), [("main", False), ("a" * 40, True)])
def test_a_hub_model_is_looked_up_again_unless_pinned(client, revision, pinned):
    config = quick_config() | {"source": {"huggingface": "org/model", "revision": revision}}
    run(client, config)
    assert [job.reused for job in client.jobs(run(client, config).id)] == [pinned, True]


def test_an_idempotency_key_gives_the_first_build(client, http):
    body, key = {"config": quick_config()}, {"Idempotency-Key": "k"}
    first = http.post("/v1/builds", json=body, headers=key)
    client.wait(first.json()["id"])
    again = http.post("/v1/builds", json=body, headers=key)
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json()["id"] == first.json()["id"] == http.get(first.headers["location"]).json()["id"]
    assert http.post("/v1/builds", json={"config": quick_config()}, headers=key).status_code == 422


def test_listing_pages_and_filters(client, http):
    ids = [
        run(client, quick_config(name, coreml=order)).id
        for name, order in zip("abc", ("", "miss", ""), strict=True)
    ]
    first = http.get("/v1/builds?limit=2").json()
    second = http.get("/v1/builds", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    assert second["next_cursor"] is None
    assert [build.name for build in client.builds(status="failed")] == ["b"]
    assert [build.id for build in client.builds(name="c")] == ids[2:]
    assert list(client.builds(name="' OR 1=1 --")) == []


@pytest.mark.parametrize("size", [0, 1000, 17 * 2**20 + 1])
def test_a_blob_comes_back_whole_and_only_under_its_hash(http, size):
    content = os.urandom(size)
    address = f"/v1/blobs/{hashlib.sha256(content).hexdigest()}"
    assert http.put(address, content=content + b"x").status_code == 422
    assert http.head(address).status_code == http.get(address).status_code == 404
    assert [http.put(address, content=content).status_code for _ in range(2)] == [201, 200]
    assert http.put(address, content=content + b"x").status_code == 422
    assert http.get(address).content == content


def test_a_version_sent_as_a_number_is_kept_as_typed(http):
    body = (
        '{"config": {"name": "a", "version": 1.10, "source": {"huggingface": "a/b"}, "targets": ["CoreML"]}}'
    )
    assert (
        http.post("/v1/builds", content=body, headers={"Content-Type": "application/json"}).json()["version"]
        == "1.10"
    )


def test_a_config_names_only_uploaded_files(client, tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("def build(): pass")
    sha256 = client.upload(secret)
    for source, files in [
        ({"python": f"{secret}:build"}, {}),
        ({"file": "../secret.py"}, {"secret.py": sha256}),
        ({"huggingface": str(tmp_path)}, {}),
        ({"python": "../x.py:build"}, {"../x.py": sha256}),
        ({"python": "x.py:build"}, {"x.py": "0" * 64}),
    ]:
        with pytest.raises(RequestError, match=r"uploaded|plain relative path"):
            client.submit(quick_config() | {"source": source}, files)
    assert list(client.builds()) == []


def test_probes_metrics_and_logs(service, client):
    def sample(name, **labels):
        families = text_string_to_metric_families(service.http().get("/metrics").text)
        return sum(s.value for f in families for s in f.samples if s.name == name and s.labels == labels)

    assert [service.http().get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    busy = re.compile(r"^packhouse_(jobs_running|queue_depth)\S* [1-9]", re.MULTILINE)
    wait_for(lambda: not busy.search(service.http().get("/metrics").text), "earlier builds to end")
    measures = [
        ("packhouse_builds_total", {"status": "succeeded"}),
        ("packhouse_cache_lookups_total", {"result": "hit"}),
        ("packhouse_stage_seconds_bucket", {"stage": "convert", "le": "0.1"}),
    ]
    before = [sample(name, **labels) for name, labels in measures]
    config = quick_config()
    build, _ = run(client, config), run(client, config)
    assert [sample(name, **labels) - was for (name, labels), was in zip(measures, before, strict=True)] == [
        2,
        1,
        1,
    ]
    entries = [entry for process in (service.api, *service.workers) for entry in process.entries()]
    assert {"build accepted", "job started"} <= {e["event"] for e in entries if e.get("build_id") == build.id}
