"""Which cases are timed, in what order, and the config that asks for it."""

import heapq
import random

import pytest

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Measurement, Method
from packhouse_shared.bench.schedule import Limits, batch_size, make_plan, parse_duration
from packhouse_shared.config import BuildConfig, load_config
from packhouse_shared.errors import InputError


def plan_for(*entries, **limits):
    """Each entry is a case's calls by model, one call's seconds, and the seconds that timing it took."""
    cases = [
        Case("aten.task.default", f"(({index},), {{}})", entry[0]) for index, entry in enumerate(entries)
    ]
    known = {
        case.key: Measurement(status="ok", median_us=call * 1e6, seconds=seconds)
        for case, (_, call, seconds) in zip(cases, entries, strict=True)
    }
    return make_plan(cases, known, "cpu", Method(), Limits(**{"fresh": True} | limits))


def test_steady_results_are_reused_and_others_are_timed_again():
    cases = [Case("aten.relu.default", f"((T([{size}], f32),), {{}})", {"m": 1}) for size in (1, 2, 3, 10**9)]
    results = [
        {"status": "ok", "median_us": 5},
        {"status": "ok", "median_us": 5, "noisy": True},
        {"status": "failed"},
    ]
    known = {case.key: Measurement(**result) for case, result in zip(cases, results, strict=False)}
    plan = make_plan(cases, known, "cpu", Method(), Limits())
    assert plan.settled == {0: Measurement(status="ok", median_us=5, reused=True)}
    assert list(plan.expected) == [3, 1, 2]


def test_the_slow_tail_is_left_out_with_its_time():
    plan = plan_for(({"m": 1}, 1, 99), ({"m": 1}, 1, 101), skip_slower_than_seconds=100)
    assert list(plan.expected) == [0]
    assert plan.settled[1].status == "skipped" and "101 s" in plan.settled[1].reason


def test_a_budget_covers_most_of_every_models_time():
    often, seldom, small_model = ({"big": 1000}, 1, 4), ({"big": 1}, 2, 4), ({"small": 1}, 0.001, 4)
    plan = plan_for(seldom, often, small_model, budget_seconds=10)
    assert set(plan.expected) == {1, 2}
    assert "covers 0.1% of the models' time" in plan.settled[0].reason


@pytest.mark.parametrize("runners", [2, 5, 32])
def test_runners_finish_together(runners):
    draw = random.Random(runners)
    durations = [min(draw.paretovariate(1.1) / 100, 5) for _ in range(1500)]
    waiting = list(plan_for(*[({"m": 1}, each, each) for each in durations]).expected.values())
    free_at, leases = [0.0] * runners, 0
    while waiting:
        count = batch_size(waiting, sum(waiting), runners)
        heapq.heapreplace(free_at, free_at[0] + sum(waiting[:count]))
        waiting, leases = waiting[count:], leases + 1
    assert max(free_at) < 1.02 * max(sum(durations) / runners, max(durations))
    assert leases < len(durations) / 2


def test_durations():
    assert list(map(parse_duration, ["90", "10m", "1h 30M", "1.5 s", "250ms"])) == [90, 600, 5400, 1.5, 0.25]
    for text in ("", "0", "-1s", "1,5m", "ten", "1d", "nan"):
        with pytest.raises(InputError):
            parse_duration(text)


def load(tmp_path, benchmarks):
    text = f"name: m\nsource: {{huggingface: a/b}}\ntargets: [coreml, lite]\nbenchmarks: {benchmarks}\n"
    (tmp_path / "m.yaml").write_text(text)
    return load_config(tmp_path / "m.yaml").config


def test_the_config_key(tmp_path):
    config = load(
        tmp_path, "[packages, {runner: mac, compute_units: CPU-and-NE}, {Of: operators, budget: 10m}]"
    )
    assert [each.name for each in config.benchmarks] == ["packages", "packages-mac", "operators-cpu"]
    assert (config.benchmarks[1].compute_units, config.benchmarks[2].budget) == (["cpu_and_ne"], 600)
    assert BuildConfig.model_validate(config.to_json()) == config


@pytest.mark.parametrize(
    ("benchmarks", "words"),
    [
        ("[{targets: core}]", "did you mean 'coreml'"),
        ("[{budget: 10m}]", "applies only with `of: operators`"),
        ("[{of: operators, budget: soon}]", "not a length of time"),
        ("[{runer: mac}]", "did you mean 'runner'"),
        ("[packages, packages]", "is taken"),
    ],
)
def test_a_wrong_key_is_placed(tmp_path, benchmarks, words):
    with pytest.raises(InputError, match=rf"m\.yaml:4: benchmarks.*{words}"):
        load(tmp_path, benchmarks)
