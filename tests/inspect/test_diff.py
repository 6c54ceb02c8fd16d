import json
import struct

import pytest

from packhouse.difference import compare
from tests.mil.programs import write, write_weight
from tests.support.cli import packhouse
from tests.support.samples import SAMPLES, needs_samples

SILERO = SAMPLES / "coreml_packages/silero"


def package(folder, *, weight=2.0, slope=0.5, operator="add", size=2, inner="a"):
    blob = write_weight(folder, struct.pack("<e", weight))
    body = f"""
        tensor<fp16, [1]> w = const()[val = tensor<fp16, [1]>({blob})];
        tensor<fp16, [{size}]> {inner} = {operator}(x = x, y = w);
        tensor<fp16, [{size}]> y = leaky_relu(alpha = fp16({slope}), x = {inner});
    """
    return write(folder, f"tensor<fp16, [{size}]> x", body)


@pytest.mark.parametrize(
    ("change", "same_program", "changed_weights", "facts"),
    [
        ({"inner": "renamed"}, True, [], set()),
        ({"weight": 2.002}, True, ["w"], set()),
        ({"slope": 0.25}, False, [], set()),
        ({"operator": "sub"}, False, [], {"operators.add", "operators.sub"}),
        ({"size": 3}, False, [], {"inputs.x", "outputs.y", "flops", "peak_activation_bytes"}),
    ],
)
def test_each_kind_of_change_shows(tmp_path, change, same_program, changed_weights, facts):
    difference = compare(package(tmp_path / "a"), package(tmp_path / "b", **change))
    assert (difference.same_program, difference.weights.changed) == (same_program, changed_weights)
    assert {each.what for each in difference.changes} == facts
    assert difference.same == ("inner" in change)


def test_the_command(tmp_path):
    a, b = package(tmp_path / "a"), package(tmp_path / "b", size=3, weight=1)
    shown = " ".join(packhouse("diff", a, b).stdout.split())
    assert "inputs.x float16 [2] float16 [3]" in shown
    assert "flops 4 6 +50.0%" in shown
    assert "1 changed: w" in shown
    assert json.loads(packhouse("diff", a, b, "--json", "--exit-code", expect=1).stdout)["same"] is False
    packhouse("diff", a, a, "--exit-code")


@needs_samples
@pytest.mark.parametrize("name", ["fp16", "int8", "palette_4bit", "pruned_int8"])
def test_compiling_changes_nothing(name):
    difference = compare(SILERO / f"{name}.mlpackage", SILERO / f"{name}.mlmodelc")
    assert (difference.changes, difference.same_program, difference.same) == ([], True, True)
    assert difference.weights.same > 5


@needs_samples
def test_other_formats_are_compared_by_their_bytes():
    add, linear = (SAMPLES / "op_lists/pte" / name for name in ("2024-09_add.pte", "2025-02_linear.pte"))
    assert compare(add, add).same
    assert not compare(add, linear).same
    changes = {each.what: (each.a, each.b) for each in compare(add, SILERO / "fp16.mlpackage").changes}
    assert changes["format"] == ("executorch", "coreml")
    assert changes["operators.conv"] == (None, 6)
