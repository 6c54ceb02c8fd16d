"""A seeded part of each sweep in benchmarks/sweeps."""

import random

import pytest

from benchmarks.sweeps.running import PASSED, LeftOutError, run_case, sweep_named

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "count"), [("operators", 12), ("transformers", 2), ("vision", 1)])
def test_a_seeded_part_passes(name, count):
    sweep, outcomes = sweep_named(name), {}
    cases = [each for each in sweep.names() if not each.startswith(sweep.MAY_REFUSE)]
    random.Random(0).shuffle(cases)
    while len(outcomes) < count:
        case = cases.pop()
        try:
            outcomes[case] = run_case(sweep, case, ["coreml", "executorch"])
        except LeftOutError:
            continue
    assert {case: each for case, each in outcomes.items() if set(each.values()) != {PASSED}} == {}


@pytest.mark.parametrize(
    "case",
    [
        "polygamma.polygamma_n_3", "gcd", "frexp", "matrix_exp", "cholesky_solve", "_segment_reduce.offsets",
        "nonzero_static", "histogram", "complex", "nn.functional.conv1d",
    ],
)  # fmt: skip
def test_an_operator_that_the_sweep_found_missing_passes(case):
    assert run_case(sweep_named("operators"), case, ["coreml"]) == {"coreml": PASSED}
