"""The routes of benchmarks and runners, on both databases. The tests play the runners."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from packhouse.client.benchmarks import RunnerClient
from packhouse_shared.bench.rest import Benchmark, Introduction, Offer, Outcome, Report
from packhouse_shared.bench.results import Device, Measurement, Peak
from packhouse_shared.errors import CancelledError, MachineError
from tests.bench.runners import log_of, make_lost, user_of
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    """These runners send no heartbeats, so a lease must outlast any test."""
    folder = tmp_path_factory.mktemp("service")
    with Service(folder, backend, lease_seconds=1800, requests_per_second=100_000) as running:
        yield running


@pytest.fixture
def project():
    return f"p{secrets.token_hex(4)}"


@pytest.fixture
def token(service, project):
    return service.token(project=project)


@pytest.fixture
def user(service, token):
    with user_of(service, token) as client:
        yield client


@pytest.fixture
def attach(service, project):
    def attach(name="one", kind="cpu", torch="2", runtimes=()):
        runner = RunnerClient(service.url, service.token("runner", project=project))
        offer = Offer(device=Device(kind, "Chip", "Linux", 1, {"torch": torch}), peak=Peak(gb_per_s=10))
        runner.id = runner.attach(Introduction(name=name, devices=[offer], runtimes=runtimes)).id
        return runner

    return attach


def submit(user, sizes, model="m", **options):
    return user.call(
        Benchmark, "POST", "/v1/benchmarks", json={"logs": {model: log_of(sizes)}, "options": options}
    ).id


def state(user, benchmark_id):
    return user.call(Benchmark, "GET", f"/v1/benchmarks/{benchmark_id}")


def answer(runner, lease, numbers=None, median_us=7.0, seconds=0.01):
    result = Measurement(status="ok", median_us=median_us, bytes=7000, seconds=seconds)
    outcomes = [Outcome(number=number, measurement=result) for number in numbers or lease.cases]
    return runner.report(Report(benchmark_id=lease.benchmark_id, outcomes=outcomes))


def drain(runner, **result):
    done = []
    while lease := runner.lease():
        done += answer(runner, lease, **result).accepted
    return done


def test_racing_runners_each_get_their_own_cases(user, attach):
    runners = [attach(f"r{number}") for number in range(4)]
    benchmark = submit(user, range(1, 81))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(number for done in pool.map(drain, runners) for number in done) == list(range(80))
    run = user.results(benchmark)
    assert (state(user, benchmark).status, run.totals.models[0].total_us) == ("succeeded", 80 * 2 * 7)
    assert run.cases[0].share_of_peak_bandwidth == pytest.approx(0.1)


def test_the_longest_goes_first_and_results_serve_other_models_on_that_version_only(user, attach):
    submit(user, [1, 10**9, 10**8])
    assert drain(attach()) == [1, 2, 0]
    second = submit(user, [10**8, 5], model="other")
    assert drain(attach("two"), median_us=9) == [1]
    assert [(case.median_us, case.reused) for case in user.results(second).cases] == [(7, True), (9, False)]
    submit(user, [5], fresh=True)
    assert drain(attach("three")) == [0]
    submit(user, [5])
    assert drain(attach("four", torch="3")) == [0]


def test_a_lost_runners_work_moves_on_and_its_late_results_are_refused(service, user, attach):
    benchmark, first = submit(user, range(1, 41)), attach()
    lease = first.lease()
    kept, *rest = lease.cases
    assert answer(first, lease, [kept], median_us=1).held == rest != []
    assert answer(first, lease, [kept], median_us=2).accepted == []
    make_lost(service, first.id)
    assert attach("elsewhere", torch="3").lease() is None
    assert "Chip (cpu, 1 thread, torch 2), where it began" in state(user, benchmark).waiting
    second = attach("two")
    taken = second.lease()
    assert answer(first, lease, rest, median_us=3).accepted == []
    assert len(answer(second, taken).accepted + drain(second)) == 39
    assert sorted(case.median_us for case in user.results(benchmark).cases) == [1] + [7] * 39


def test_a_case_that_takes_every_runner_down_fails_alone(service, user, attach):
    benchmark = submit(user, [10**9, 1])
    for _ in range(3):
        runner = attach()
        assert list(runner.lease().cases) == [0]
        make_lost(service, runner.id)
    assert drain(attach()) == [1]
    assert "3 runners were lost" in user.results(benchmark).cases[0].reason
    assert state(user, benchmark).status == "failed"


def test_a_runner_that_stops_hands_its_work_back_at_no_cost(user, attach):
    submit(user, [1])
    for _ in range(4):
        runner = attach()
        assert runner.lease().cases
        runner.detach()
    with pytest.raises(CancelledError):
        runner.lease()


def test_work_that_no_runner_can_do_says_so(user, attach):
    on_gpu, on_named = submit(user, [1], device="cuda"), submit(user, [1], runner="lab")
    assert attach().lease() is None
    assert state(user, on_named).waiting == "no attached runner called lab has cpu"
    with pytest.raises(MachineError, match="no attached runner has cuda"):
        user.wait(on_gpu, 0, print)
    gpu = attach("big", "cuda")
    assert state(user, on_gpu).waiting is None and drain(gpu) == [0]


def test_limits_and_cancelling(user, attach):
    runner, benchmark = attach(), submit(user, [10**12, 10**6, 1], skip_slower_than="100s", budget="10s")
    assert drain(runner, seconds=11) == [1]
    slow, _, late = user.results(benchmark).cases
    assert "over the limit of 100 s" in slow.reason and "over the budget" in late.reason
    benchmark = submit(user, [2])
    lease = runner.lease()
    assert user.cancel(benchmark).status == "cancelled"
    assert (answer(runner, lease).accepted, runner.lease()) == ([], None)


def test_bad_logs_and_repeated_requests(http):
    def post(text, key):
        return http.post("/v1/benchmarks", json={"logs": {"m.txt": text}}, headers={"Idempotency-Key": key})

    assert (
        "m.txt:2: unknown name 'exit'"
        in post("Operator: aten.add\ncnt: 1, ((exit(),), {})", "a").json()["detail"]
    )
    first, again, other = post(log_of([1]), "a"), post(log_of([1]), "a"), post(log_of([2]), "a")
    assert [each.status_code for each in (first, again, other)] == [201, 200, 422]
    assert first.json()["id"] == again.json()["id"]


def test_a_build_queues_its_benchmarks_and_a_runner_gets_only_the_files_that_it_holds(
    client, user, attach, tmp_path
):
    config = quick_config(targets=["coreml", "lite"]) | {"benchmarks": [{"compute_units": ["all", "cpu"]}]}
    build = client.wait(client.submit(config).id)
    (benchmark,) = user.benchmarks(build.id)
    assert (build.status, benchmark.total, benchmark.waiting) == (
        "succeeded",
        3,
        "no attached runner has coreml or lite",
    )
    linux = attach(runtimes=["lite"])
    lease = linux.lease()
    ((number, work),) = lease.packages.items()
    assert (work.target, state(user, benchmark.id).waiting) == ("lite", "no attached runner has coreml")
    (own,) = work.files.values()
    linux.download(own, tmp_path / "file")
    for other in {each.sha256 for each in client.artifacts(build.id)} - {own}:
        with pytest.raises(CancelledError):
            linux.download(other, tmp_path / "file")
    outcome = Outcome(number=number, packages=[work.unmeasured("failed", "it would not load")])
    linux.report(Report(benchmark_id=benchmark.id, outcomes=[outcome]))
    assert [each.reason for each in user.package_results(work.sha256, "one")] == ["it would not load"]
    assert user.package_results(work.sha256, "another") == []
