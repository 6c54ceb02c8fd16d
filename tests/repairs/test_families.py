"""Whole kinds of model. Each package is verified against the eager model."""

import itertools
import math
import zipfile

import pytest
import torch

from packhouse_shared.errors import InputError, RefusedError
from packhouse_workers.capture import vision
from packhouse_workers.formats import load_runtime
from packhouse_workers.stages.contents import read_contents
from packhouse_workers.verify.runtime import call
from tests.compression.harness import Captured
from tests.repairs import families

EXACT = {"coreml": {"precision": "fp32"}, "executorch": {}}
WEIGHTS = 2 * 128 * 128


@pytest.fixture
def capture(tmp_path):
    return lambda name, **keys: Captured(tmp_path, {"python": f"{families.__file__}:{name}"}, **keys)


def run(built, format, **inputs):
    runtime = load_runtime(built.path, format)
    return call(runtime, runtime.interface.methods[0], inputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("custom_operators", {}), ("routed", {}), ("experts", {"hidden_states": {"shape": [1, "2..9", 16]}}),
        ("grouped", {}), ("loops", {"input_0": {"shape": ["2..6", 4]}}), ("detector", {}),
        ("packed", {"input_1": {"range": [1, 4]}}), ("sorted_by_expert", {}), ("by_kind", {}),
        ("resized", {"input_0": {"shape": [1, 2, "9..24", "9..30"]}}),
    ],
)  # fmt: skip
def test_a_kind_of_model_is_packaged_exactly(capture, name, shapes):
    captured = capture(name, inputs=shapes, gates={"min_psnr_db": 80, "min_integer_agreement": 1})
    for format, keys in EXACT.items():
        assert [gate.message for gate in captured.build(format, **keys).gates if not gate.passed] == []


@pytest.mark.slow
def test_what_is_selected_comes_padded_with_its_count(capture):
    captured, x = capture("selections"), torch.randn(12, 4)
    for format, keys in EXACT.items():
        built = captured.build(format, **keys)
        assert built.passed
        for given in (x, x.abs() + 2, -x.abs()):
            found = run(built, format, input_0=given)
            places, rows = (given > 0.5).nonzero(), given[given[:, 0] > 0]
            assert (found["output_0_count"], found["output_2_count"]) == (len(rows), len(places))
            assert found["output_2"].tolist() == places.tolist() + [[0, 0]] * (48 - len(places))
            torch.testing.assert_close(found["output_0"][: len(rows)], rows.softmax(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bits"),
    [("torchao_int4", 4), ("torchao_int8", 8), ("torchao_trained", 4), ("pt2e", 8), ("with_observers", 8)],
)
def test_a_quantized_model_keeps_its_integers(capture, name, bits):
    captured = capture(name)
    assert not captured.index.methods[0].state
    for format in EXACT:
        built = captured.build(format)
        assert built.passed and not built.converted.warnings
        assert read_contents(built.path).weight_bytes < WEIGHTS * (bits + 2) / 8
    assert not any("quantized" in each or "mm" in each for each in built.converted.operators)
    lite, has_integers = captured.build("lite"), name not in ("torchao_trained", "with_observers")
    assert lite.passed and (lite.size < WEIGHTS * 2) == has_integers != bool(lite.converted.warnings)


@pytest.mark.slow
def test_a_saved_graph_keeps_its_integers_or_names_the_operator_that_it_lacks(tmp_path):
    torch.export.save(torch.export.export(*families.pt2e()), tmp_path / "model.pt2")
    built = Captured(tmp_path, {"file": "model.pt2"}).build("executorch")
    assert built.passed and built.size < WEIGHTS * 1.5

    (tmp_path / "other").mkdir()
    with (
        zipfile.ZipFile(tmp_path / "model.pt2") as old,
        zipfile.ZipFile(tmp_path / "other/m.pt2", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"ops.aten.linear", b"ops.theirs.linear"))
    with pytest.raises(InputError, match="custom operator theirs::linear"):
        Captured(tmp_path / "other", {"file": "m.pt2"})


@pytest.mark.slow
def test_a_tied_table_is_stored_once(capture):
    built = capture("tied").build("executorch")
    assert built.passed and built.size < 1.1 * 1000 * 64 * 4


@pytest.mark.slow
def test_bfloat16_is_delegated(capture):
    built = capture("narrow_floats").build("executorch")
    assert (built.passed, built.converted.backends, built.converted.operators) == (
        True,
        ["XnnpackBackend"],
        [],
    )


@pytest.mark.slow
def test_an_input_is_laid_out_plainly_whatever_its_example_was(capture):
    from executorch.runtime import Runtime

    built, x = capture("one_channel_last").build("executorch"), torch.randn(1, 1, 8, 8)
    (result,) = Runtime.get().load_program(built.path).load_method("forward").execute([x])
    odd = torch.empty_strided(x.shape, (64, 1, 8, 1)).copy_(x)
    assert built.passed and torch.equal(result, run(built, "executorch", input=odd)["output"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("opaque_operator", ["custom operator families::outside", "outside(x) + 1"]),
        ("endless", ["while_loop", "bound it with a counter"]),
        ("old_dynamic", ["quantized.dynamic.modules.linear.Linear", "module: 0", "compression: int8"]),
    ],
)
def test_what_is_refused_is_named(capture, name, words):
    with pytest.raises(RefusedError) as refusal:
        capture(name).build("executorch")
    assert [each for each in words if each not in str(refusal.value)] == []


@pytest.mark.parametrize("seed", range(4))
def test_nms_keeps_what_the_greedy_loop_does(seed):
    torch.manual_seed(seed)
    corners, scores = torch.rand(150, 2) * 300, (torch.rand(150) * 20).round()
    boxes = torch.cat([corners, corners + (torch.rand(150, 2) * 12).floor() * 10], 1)
    assert (
        vision.nms(boxes, scores, seed / 5).tolist() == families.greedy_nms(boxes, scores, seed / 5).tolist()
    )


@pytest.mark.parametrize("count", [0, 1, 2, 13, 601])
def test_nms_follows_a_chain_of_any_length(count):
    left = torch.arange(float(count))[:, None]
    boxes = torch.cat([left, left * 0, left + 4, left * 0 + 1], 1)
    assert vision.nms(boxes, -left[:, 0], 0.5).tolist() == list(range(0, count, 2))


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True), (-1, False)])
def test_roi_align_is_the_mean_of_its_points(ratio, aligned):
    x = torch.randn(2, 2, 5, 6)
    rois = torch.tensor([[1, 1.3, 0.4, 9.1, 7.7], [0, -41, -3, 8.2, 51], [0, 4, 4, 4.5, 4.6]])
    found = vision.roi_align(x, rois, 0.5, 2, 2, ratio, aligned)

    def points(start, end, number):
        start, length = start / 2 - aligned / 2, max((end - start) / 2, not aligned)
        count = ratio if ratio > 0 else math.ceil(length / 2)
        return [start + length / 2 * (number + (each + 0.5) / count) for each in range(count)]

    for (number, roi), row, column in itertools.product(enumerate(rois.tolist()), range(2), range(2)):
        values = [
            families.point(x[int(roi[0])], min(max(y, 0), 4), min(max(z, 0), 5))
            * (-1 <= y <= 5 and -1 <= z <= 6)
            for y, z in itertools.product(points(roi[2], roi[4], row), points(roi[1], roi[3], column))
        ]
        torch.testing.assert_close(found[number, :, row, column], sum(values) / len(values))


def test_deformable_convolution_samples_at_its_offsets():
    x, weight, bias = torch.randn(1, 4, 5, 6), torch.randn(2, 4, 2, 3), torch.randn(2)
    offset, mask = torch.randn(1, 24, 3, 2), torch.rand(1, 12, 3, 2)
    found = vision.deform_conv2d(x, weight, offset, mask, bias, 2, 1, 1, 0, 1, 2, 1, 2, True)
    expected = bias[:, None, None].repeat(1, 3, 2)
    for row, column, group, tap in itertools.product(range(3), range(2), range(2), range(6)):
        number, channels = group * 6 + tap, slice(2 * group, 2 * group + 2)
        down, across = offset[0, 2 * number : 2 * number + 2, row, column].tolist()
        seen = families.point(x[0, channels], 2 * row - 1 + tap // 3 + down, column + tap % 3 * 2 + across)
        expected[:, row, column] += weight.flatten(2)[:, channels, tap] @ seen * mask[0, number, row, column]
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4)
