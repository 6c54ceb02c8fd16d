"""A real server, with the real pipeline and two real runner processes."""

import json
import signal
from collections import Counter

import pytest
from sqlalchemy import select

from packhouse_shared.bench.rest import Benchmark
from packhouse_shared.records.tables import benchmark_items
from packhouse_workers.bench.exclusive import exclusive
from tests.bench.runners import log_of, make_lost, runner_process, user_of
from tests.support.servers import wait_for
from tests.support.service import Service

pytestmark = pytest.mark.slow

MODEL = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Linear(256, 4096), torch.nn.ReLU()).eval(), (torch.rand(2, 256),)
"""
CONFIG = """
name: tiny
source: {python: "model.py:build"}
targets: [lite]
benchmarks:
  - {runner: survivor}
  - {of: operators, runner: survivor, precision: 0.5}
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), quick=False, lease_seconds=30, attempts=9) as running:
        yield running


@pytest.fixture(scope="module")
def token(service):
    return service.token(project="lab")


@pytest.fixture(scope="module")
def user(service, token):
    with user_of(service, token) as client:
        yield client


@pytest.fixture(scope="module")
def processes(service):
    own_token = service.token("runner", project="lab")
    started = {name: runner_process(service, own_token, name) for name in ("victim", "survivor")}
    try:
        yield {name: process.wait_until_ready() for name, process in started.items()}
    finally:
        for process in started.values():
            process.stop()


def test_with_a_runner_killed_midway_each_case_has_exactly_one_result(service, user, processes):
    ids = {runner.name: runner.id for runner in user.runners()}

    def device_of(name):
        """While the test holds it, that runner keeps its lease but can't finish it."""
        return exclusive(service.folder / name, "cpu", print)

    def holders():
        with service.database.read() as connection:
            items = connection.execute(select(benchmark_items).filter_by(benchmark_id=benchmark.id))
            return {item.runner for item in items if item.status != "done"}

    def takes_over(taker, lost):
        make_lost(service, ids[lost])
        return holders() - {None} == {taker}

    with device_of("survivor"):
        with device_of("victim"):
            body = {"logs": {"m": log_of(range(1, 41))}, "options": {"precision": 0.5}}
            benchmark = user.call(Benchmark, "POST", "/v1/benchmarks", json=body)
            wait_for(lambda: holders() >= set(ids), "both runners to take work")
        wait_for(lambda: holders() == {"survivor"}, "the victim to do all the rest")
        finished = [case for case in user.results(benchmark.id).cases if case.status == "ok"]
        with device_of("victim"):
            # The survivor freezes and loses its lease, so its results for that lease will come too late.
            processes["survivor"].send(signal.SIGSTOP)
            wait_for(lambda: takes_over("victim", lost="survivor"), "the victim to take over")
            processes["victim"].kill()
            processes["survivor"].send(signal.SIGCONT)
    wait_for(lambda: make_lost(service, ids["victim"]) or not holders(), "the survivor to finish")

    cases = user.results(benchmark.id).cases
    assert user.wait(benchmark.id, 180, print).status == "succeeded"
    assert [case.args for case in cases if case.median_us] == [
        f"((T([{n}], f32),), {{}})" for n in range(1, 41)
    ]
    assert finished and all(case in cases for case in finished)
    assert Counter(case.runner for case in cases) == {"victim": len(finished), "survivor": 40 - len(finished)}


def test_a_builds_package_and_operators_are_measured_on_the_runner_that_it_names(
    service, token, user, processes, tmp_path
):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "model.yaml").write_text(CONFIG)

    def command(*arguments):
        return service.run(*arguments, cwd=tmp_path, env={"PACKHOUSE_TOKEN": token}).stdout

    command("submit", "model.yaml", "--out", "out")
    (package,) = json.loads((tmp_path / "out/manifest.json").read_text())["packages"]
    ids = {benchmark.name: benchmark.id for benchmark in user.benchmarks()}
    (result,) = json.loads(command("benchmarks", "wait", ids["packages-survivor"], "--json"))["packages"]
    assert (result["runner"], result["sha256"], result["inputs"]) == (
        "survivor",
        package["sha256"],
        "input: float32[2, 256]",
    )
    assert min(result[key] for key in ("median_us", "cold_load_ms", "warm_load_ms")) > 0
    assert result["peak_memory_bytes"] > 256 * 4096 * 4
    assert {"aten::linear", "aten::relu"} <= {each["operator"] for each in result["operators"]}
    expected = {key: package["verification"][key] for key in ("passed", "samples")}
    assert result["verification"].items() >= (expected | {"level": "device"}).items()

    table = command("benchmarks", "wait", ids["operators-survivor"])
    assert "T([2, 256], f32), T([4096, 256], f32), T([4096], f32)" in table and "2 ok" in table

    asked = command(
        "bench", "out/manifest.json", "--operator", "relu", "--runner", "survivor", "--fresh", "--json"
    )
    assert [(case["operator"], case["runner"]) for case in json.loads(asked)["cases"]] == [
        ("aten.relu.default", "survivor")
    ]

    processes["survivor"].send(signal.SIGTERM)
    assert processes["survivor"].popen.wait(180) == 0
    assert "survivor" not in command("runner", "list")
