"""A seeded part of each sweep in benchmarks/sweeps."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.sweeps.running import PASSED, LeftOutError, run_case, sweep_named

pytestmark = pytest.mark.slow

ONCE_MISSING = [
    "polygamma.polygamma_n_3", "gcd", "frexp", "matrix_exp", "cholesky_solve", "_segment_reduce.offsets",
    "nonzero_static", "histogram", "complex", "nn.functional.conv1d", "qr", "lu_solve", "lu", "ormqr",
    "igamma", "scatter_reduce.amin", "native_layer_norm", "flip", "nn.functional.embedding",
]  # fmt: skip


@pytest.mark.parametrize(("name", "count"), [("transformers", 2), ("vision", 1)])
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


@pytest.mark.parametrize("case", ["mimi_encoder", "canine", "parakeet_tdt", "vit_mae"])
def test_inputs_that_no_config_states_are_inferred(case):
    assert run_case(sweep_named("transformers"), case, ["executorch"]) == {"executorch": PASSED}


def sweep_operators(folder, *arguments):
    """In a process of its own, as importing PyTorch's database of operators locks its global settings."""
    command = [sys.executable, "-m", "benchmarks.sweeps", "operators", *arguments]
    subprocess.run([*command, "--results", folder / "results"], cwd=Path(__file__).parents[2], check=True)
    return {name: each for name, each, _ in map(json.loads, (folder / "results").read_text().splitlines())}


def test_a_seeded_part_of_the_operators_passes(tmp_path):
    outcomes = sweep_operators(tmp_path, "--sample", "18", "--seed", "0")
    wanted = {
        case: set(each.values())
        for case, each in outcomes.items()
        if "left out" not in each and not case.startswith(("special.", "linalg."))
    }
    assert len(wanted) >= 12
    assert wanted == {case: {PASSED} for case in wanted}


def test_the_operators_that_the_sweep_found_missing_pass(tmp_path):
    outcomes = sweep_operators(tmp_path, *ONCE_MISSING, "--formats", "coreml")
    assert outcomes == {case: {"coreml": PASSED} for case in ONCE_MISSING}
