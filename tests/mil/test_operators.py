"""Every operator is checked against something other than the emulator."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from packhouse_workers.mil import Executor
from packhouse_workers.mil.registry import OPERATORS
from tests.mil.programs import model
from tests.support.cli import python_path

# What coremltools' own tests don't run here, with NumPy or a result worked out by hand as the oracle.
_AGAINST_NUMPY = {
    "ceil": ("fp32", np.ceil),
    "logical_not": ("bool", np.logical_not),
    "logical_and": ("bool", np.logical_and),
    "logical_or": ("bool", np.logical_or),
    "logical_xor": ("bool", np.logical_xor),
}
_CHECKED_ELSEWHERE = {*_AGAINST_NUMPY, "non_maximum_suppression", "classify"}
# Only the older neural network format has the first. Saving turns the others into plain operators.
_NEVER_IN_A_PROGRAM = {"conv_quantized", "_const_symbolic", "coreml_update_state"}


@pytest.mark.slow
def test_coremltools_own_tests_pass_and_leave_no_operator_unchecked(tmp_path):
    tests = Path(find_spec("coremltools").origin).parent / "converters/mil/mil/ops/tests"
    confirmed = tmp_path / "confirmed.json"
    options = f"-c {os.devnull} -p as_core_ml -p no:cacheprovider -q --assert=plain --tb=short -W ignore"
    cases = os.environ.get("PACKHOUSE_TEST_MIL_CASES", "1")
    arguments = ["--rootdir", tests, "--cases", cases, "--confirmed", confirmed, tests]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split(), *arguments],
        cwd=tmp_path,
        env=os.environ
        | {"PYTHONPATH": python_path(Path(__file__).parent), "PYTHONHASHSEED": "0", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=3600,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    print(result.stdout.splitlines()[-1])
    assert OPERATORS.keys() - json.loads(confirmed.read_text()) <= _CHECKED_ELSEWHERE


@pytest.mark.slow
def test_every_operator_and_parameter_that_coremltools_defines_is_covered():
    from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

    from packhouse_shared.readers.mil.program import Operation

    defined = {name: each for name, each in SSAOpRegistry.core_ops.items() if name not in _NEVER_IN_A_PROGRAM}
    assert sorted(defined.keys() - OPERATORS.keys()) == []
    mismatches = {}
    for name, versions in defined.items():
        for definition in versions.values():
            parameters = {
                each: [None] for each in definition.input_spec.input_types if not each.startswith("_")
            }
            mismatches[definition] = OPERATORS[name].mismatch(Operation(name, name, parameters, []))
    assert {definition: problem for definition, problem in mismatches.items() if problem} == {}


@pytest.mark.parametrize("name", _AGAINST_NUMPY)
def test_against_numpy(tmp_path, name):
    dtype, oracle = _AGAINST_NUMPY[name]
    values = np.array([[-1.5, 0, 0, 2.25], [0, 0, 1, 3]], dtype="float32" if dtype == "fp32" else bool)
    inputs = dict(zip("xy", values[: oracle.nin], strict=False))
    declared = ", ".join(f"tensor<{dtype}, [4]> {each}" for each in inputs)
    body = f"tensor<{dtype}, [4]> z = {name}({', '.join(f'{each} = {each}' for each in inputs)});"
    result = Executor(model(tmp_path, declared, body, "z")).run(
        {k: torch.tensor(v) for k, v in inputs.items()}
    )
    assert result["z"].tolist() == oracle(*inputs.values()).tolist()


@pytest.mark.parametrize(
    ("per_class", "expected"),
    [("false", [1, 2, 3, -1]), ("true", [1, 0, 2, 3])],
    ids=["together", "by class"],
)
@pytest.mark.parametrize("opset", ["ios16", "ios17"])
def test_non_maximum_suppression(tmp_path, opset, per_class, expected):
    # Box 1 overlaps box 0, which is of another class, by 0.6, and box 3 by 1/7.
    boxes = torch.tensor([[[0.0, 0, 4, 4], [1, 0, 4, 4], [20, 20, 2, 2], [4, 0, 4, 4]]])
    scores = torch.tensor([[[0.8, 0.1], [0.2, 0.9], [0.5, 0.0], [0.0, 0.3]]])
    older = opset == "ios16"
    rated = "tensor<fp32, [1, 4, 2]>" if older else "tensor<fp32, [1, 2, 4]>"
    count, threshold = (", tensor<int32, [1]> n", ", score_threshold = fp32(0.1)") if older else ("", "")
    body = f"""tensor<fp32, [1, 4, 4]> b, {rated} s, tensor<int32, [1, 4]> i {count} =
        non_maximum_suppression(boxes = boxes, scores = scores, iou_threshold = fp32(0.5),
            max_boxes = int32(4), per_class_suppression = bool({per_class}) {threshold});"""
    program = model(
        tmp_path, f"tensor<fp32, [1, 4, 4]> boxes, {rated} scores", body, "b, i" + ", n" * older, opset
    )
    result = Executor(program).run(
        {"boxes": boxes if older else boxes.mT, "scores": scores if older else scores.mT}
    )
    assert result["i"].tolist() == [expected]
    kept = [boxes[0, index].tolist() if index >= 0 else [0] * 4 for index in expected]
    assert (result["b"] if older else result["b"].mT).tolist() == [kept]
    assert not older or result["n"].item() == sum(index >= 0 for index in expected)
