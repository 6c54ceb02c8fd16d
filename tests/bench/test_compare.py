"""Comparing runs whose true speeds are known."""

import csv
import json
import random
from xml.etree import ElementTree

import pytest

from packhouse.bench.compare import compare
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Measurement, Method, Run
from packhouse_shared.bench.sampling import estimate
from tests.support.cli import packhouse

HOSTILE = '=HYPERLINK("<b>")'
CASES = [
    Case(f"aten.op{index % 10}.default", f"(({index},), {{}})", {HOSTILE if index % 10 == 3 else "net": 2})
    for index in range(600)
]


def run(seed, slower=lambda case: 1, between_runs=0.025, probe_us=5, cases=CASES):
    draw, results = random.Random(seed), {}
    for index, case in enumerate(cases):
        level = (10 + index) * slower(case) * draw.lognormvariate(0, between_runs)
        samples = [level * draw.lognormvariate(0, 0.02) for _ in range(9)]
        median, low, high, _ = estimate(samples)
        results[index] = Measurement(
            status="ok", median_us=median, low_us=low, high_us=high, probe_us=probe_us
        )
    return Run.of(cases, results, Method())


def third_slower(case):
    return 1.2 if case.operator == "aten.op3.default" else 1


def regressed(changes):
    return [change.name for change in changes if change.verdict == "regressed"]


@pytest.mark.parametrize("between_runs", [0.01, 0.04, 0.15])
def test_the_same_code_is_seldom_flagged_however_noisy_the_machine(between_runs):
    runs = [run(seed, between_runs=between_runs) for seed in range(6)]
    results = [compare(*pair) for pair in zip(runs[::2], runs[1::2], strict=True)]
    assert sum(len(regressed(each.cases)) for each in results) < 0.01 * 3 * len(CASES)
    assert not any(regressed(each.models + each.operators) for each in results)


def test_a_planted_slow_down_is_found_by_case_operator_and_model():
    result = compare(run(0), run(1, third_slower))
    assert regressed(result.cases).count("aten.op3.default") >= 57
    assert (regressed(result.operators), regressed(result.models)) == (["aten.op3.default"], [HOSTILE])


def test_a_slow_down_of_everything_is_not_taken_for_noise():
    assert len(regressed(compare(run(0), run(1, lambda _: 1.2)).operators)) == 10


def test_a_busier_machine_is_not_a_regression():
    result = compare(run(0), run(1, lambda _: 1.5, probe_us=7.5))
    assert {change.verdict for change in result.operators} == {"unclear"}


def test_a_model_that_calls_more_is_slower_though_no_case_is():
    more = [Case(case.operator, case.args, dict.fromkeys(case.models, 3)) for case in CASES]
    result = compare(run(0), run(0, cases=more))
    assert not regressed(result.cases) and [change.ratio for change in result.models] == pytest.approx(
        [1.5, 1.5]
    )
    assert not result.passed


def test_a_case_that_now_fails_does_not_make_its_model_look_faster():
    after = run(0, cases=CASES[:2])
    after.cases[1].status, after.cases[1].median_us = "failed", None
    result = compare(run(0, cases=CASES[:2]), after)
    assert (result.cases[0].verdict, result.models[0].ratio, result.passed) == ("broken", 1, False)


def test_the_command_writes_a_table_json_csv_and_a_plot(tmp_path):
    for name, each in {"a": run(0), "b": run(1, third_slower), "plan": Run.of(CASES, {}, Method())}.items():
        (tmp_path / name).write_text(json.dumps(each.to_json()))

    def command(*arguments, expect):
        return packhouse("benchmarks", "compare", *arguments, cwd=tmp_path, expect=expect)

    table = command("a", "b", "--csv", "c.csv", "--plot", "p.svg", expect=1).stdout
    assert any(HOSTILE in line and "regressed" in line for line in table.splitlines())
    with (tmp_path / "c.csv").open(newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["name"], first["verdict"]) == (f"'{HOSTILE}", "regressed")
    assert HOSTILE in ElementTree.parse(tmp_path / "p.svg").getroot().itertext()
    assert json.loads(command("a", "a", "--json", expect=0).stdout)["passed"]
    assert "both runs need timings" in command("a", "plan", expect=2).stderr
    assert "c.csv: not a run" in command("a", "c.csv", expect=2).stderr
