import math
import struct
import weakref

import pytest
import torch

from packhouse_shared.errors import InputError, RefusedError
from packhouse_workers.mil import Executor
from packhouse_workers.mil.hazards import SumWatcher
from tests.mil.programs import model, write_weight

HYPOTENUSE = """
    tensor<fp16, [1]> half = cast(dtype = string("fp16"), x = x);
    tensor<fp16, [1]> squared = square(x = half)[name = string("op_square")];
    tensor<fp16, [1]> root = sqrt(x = squared);
    tensor<fp32, [1]> y = cast(dtype = string("fp32"), x = root);
"""


def run(program, x, **options):
    return Executor(program, **options).run({"x": torch.as_tensor(x)})["y"].tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, math.inf),
        ({"exact": True}, 300.1),
        ({"keep_fp32": {"squared", "root"}}, 300.1),
        ({"keep_fp32": {"op_square", "root"}}, 300.1),
        ({"keep_fp32": {"squared"}}, math.inf),
        ({"keep_fp32": {"root"}}, math.inf),
    ],
)
def test_fp16_overflows_unless_every_operation_on_the_way_is_kept_wide(tmp_path, options, expected):
    assert run(model(tmp_path, "tensor<fp32, [1]> x", HYPOTENUSE), [300.1], **options) == pytest.approx(
        [expected]
    )


def test_an_fp32_program_can_be_rounded_as_if_converted(tmp_path):
    program = model(tmp_path, "tensor<fp32, [1]> x", "tensor<fp32, [1]> y = add(x = x, y = fp32(0.1));")
    executor = Executor(program, as_fp16=True)
    x = {"x": torch.tensor([2049.0])}
    assert executor.run(x)["y"].item() == 2048
    executor.keep_fp32 = {"y"}
    assert executor.run(x)["y"].item() == (x["x"] + 0.1).item()


@pytest.mark.parametrize(
    ("dtype", "expected"), [("int16", [-25536, -1]), ("uint16", [40000, 65535]), ("int8", [64, -1])]
)
def test_integers_wrap_at_their_width(tmp_path, dtype, expected):
    body = f'tensor<{dtype}, [2]> y = cast(dtype = string("{dtype}"), x = x);'
    assert run(model(tmp_path, "tensor<int32, [2]> x", body), [40000, -1]) == expected


@pytest.mark.parametrize(("opset", "index"), [("ios16", 3), ("ios16", -4), ("ios17", -1)])
def test_an_index_that_core_ml_leaves_undefined_is_refused(tmp_path, opset, index):
    body = "tensor<fp32, [1]> y = gather(x = tensor<fp32, [3]>([1, 2, 3]), indices = x);"
    with pytest.raises(RefusedError, match=f"gather y failed: the index {index} is outside"):
        run(model(tmp_path, "tensor<int32, [1]> x", body, opset=opset), [index])


def test_everything_unsupported_is_reported_at_once(tmp_path):
    body = """
        tensor<fp32, [1]> a = teleport(x = x);
        tensor<fp32, [1]> b = teleport(x = a);
        tensor<fp32, [1]> c = relu(x = b, sharpness = fp32(2));
        tensor<fp32, [1]> d = add(x = c);
        tensor<fp32, [1, 1, 1, 1, 1, 1]> y = reshape(x = d, shape = tensor<int32, [6]>([1, 1, 1, 1, 1, 1]));
    """
    with pytest.raises(RefusedError) as refusal:
        Executor(model(tmp_path, "tensor<fp32, [1]> x", body))
    assert [cause.operator for cause in refusal.value.causes] == ["teleport", "relu", "add", "reshape"]
    assert all(words in str(refusal.value) for words in ("a and 1 more", "sharpness", "5 dimensions"))


def test_a_result_must_have_its_declared_shape(tmp_path):
    with pytest.raises(RefusedError, match=r"shape \[2\], but the program declares fp32\[3\]"):
        run(model(tmp_path, "tensor<fp32, [2]> x", "tensor<fp32, [3]> y = relu(x = x);"), [1.0, 2.0])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "x is missing"),
        ({"z": [1.0]}, "no input z; it takes x"),
        ({"x": [1.0, 2.0]}, r"shape \[2\], not \[1\]"),
    ],
)
def test_wrong_inputs_are_named(tmp_path, inputs, message):
    executor = Executor(model(tmp_path, "tensor<fp32, [1]> x", HYPOTENUSE))
    with pytest.raises(InputError, match=message):
        executor.run({name: torch.tensor(values) for name, values in inputs.items()})


def test_state_lasts_between_runs_that_share_it(tmp_path):
    body = """
        tensor<fp16, [1]> before = read_state(input = total);
        tensor<fp16, [1]> y = add(x = before, y = x);
        write_state(data = y, input = total);
    """
    executor = Executor(model(tmp_path, "state<tensor<fp16, [1]>> total, tensor<fp16, [1]> x", body))
    state, x = executor.new_state(), {"x": torch.tensor([2.0])}
    assert [executor.run(x, state=state)["y"].item() for _ in range(3)] == [2, 4, 6]
    assert executor.run(x)["y"].item() == 2


@pytest.mark.parametrize(
    ("shown", "expected", "in_place"), [("after", [5, 0], True), ("view", [0, 0], False)]
)
def test_a_cache_is_updated_in_place_unless_its_old_value_is_needed(tmp_path, shown, expected, in_place):
    bounds = "begin = tensor<int32, [1]>([0]), end = tensor<int32, [1]>([1])"
    body = f"""
        tensor<fp16, [2]> before = read_state(input = cache);
        tensor<fp16, [2]> view = reshape(x = before, shape = tensor<int32, [1]>([2]));
        tensor<fp16, [2]> updated = slice_update(x = before, update = x, {bounds});
        write_state(data = updated, input = cache);
        tensor<fp16, [2]> after = read_state(input = cache);
    """
    executor = Executor(model(tmp_path, "state<tensor<fp16, [2]>> cache, tensor<fp16, [1]> x", body, shown))
    state = executor.new_state()
    first = state["cache"]
    result = executor.run({"x": torch.tensor([5.0001])}, state=state)[shown]
    assert (state["cache"].tolist(), state["cache"] is first) == ([5, 0], in_place)
    executor.run({"x": torch.tensor([7.0])}, state=state)
    assert result.tolist() == expected


def test_a_branch_inside_a_loop_sees_outer_values(tmp_path):
    body = """
        tensor<fp32, [1]> twice = add(x = x, y = x);
        int32 n, tensor<fp32, [1]> y = while_loop(loop_vars = (int32(0), x))
            (int32 i, tensor<fp32, [1]> sum) { bool go = less(x = i, y = int32(3)); } -> (go)
            (int32 i, tensor<fp32, [1]> sum) {
                bool first = equal(x = i, y = int32(0));
                tensor<fp32, [1]> next = cond(pred = first)
                    () { tensor<fp32, [1]> r = mul(x = sum, y = fp32(10)); } -> (r)
                    () { tensor<fp32, [1]> r = add(x = sum, y = twice); } -> (r);
                int32 j = add(x = i, y = int32(1));
            } -> (j, next);
    """
    assert run(model(tmp_path, "tensor<fp32, [1]> x", body), [3.0]) == [3 * 10 + 6 + 6]


def test_intermediates_are_freed_as_the_run_goes(tmp_path):
    body = "\n".join(f"tensor<fp32, [1]> v{n + 1} = sin(x = v{n});" for n in range(10))
    seen, alive = [], []

    def watch(operation, inputs, outputs):
        seen.extend(map(weakref.ref, outputs.values()))
        alive.append(sum(each() is not None for each in seen))

    Executor(model(tmp_path, "tensor<fp32, [1]> v0", body, "v10")).run({"v0": torch.ones(1)}, observer=watch)
    assert (len(alive), max(alive)) == (10, 2)


def test_weights_are_read_once_and_callers_cannot_change_them(tmp_path):
    blob = write_weight(tmp_path, struct.pack("<2e", 1.5, -2))
    executor = Executor(
        model(tmp_path, "", f"tensor<fp16, [2]> y = const()[val = tensor<fp16, [2]>({blob})];")
    )
    executor.run({})["y"].zero_()
    (tmp_path / "weights/weight.bin").unlink()
    assert executor.run({})["y"].tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("shape", "operation", "calm", "wild", "peak"),
    [
        (
            "[1, 1]",
            "reduce_mean(x = x, axes = tensor<int32, [1]>([1]), keep_dims = bool(true))",
            30000,
            40000,
            "8e+04",
        ),
        ("[1, 4]", "layer_norm(x = x, axes = tensor<int32, [1]>([1]))", 100, 200, "1.6e+05"),
        ("[1, 1]", "linear(x = x, weight = tensor<fp16, [1, 4]>([[2, 2, 2, 2]]))", 16000, 20000, "8e+04"),
        ("[1, 1]", "matmul(x = x, y = tensor<fp16, [4, 1]>([[2], [2], [2], [2]]))", 16000, 20000, "8e+04"),
    ],
)
def test_sums_that_overflow_inside_an_operation_are_found(tmp_path, shape, operation, calm, wild, peak):
    executor = Executor(model(tmp_path, "tensor<fp16, [1, 4]> x", f"tensor<fp16, {shape}> y = {operation};"))
    watcher, signs = SumWatcher(), torch.tensor([[1.0, 1, -1, -1]])
    executor.run({"x": calm * signs}, observer=watcher)
    assert watcher.findings == []
    assert executor.run({"x": wild * signs}, observer=watcher)["y"].isfinite().all()
    (finding,) = watcher.findings
    assert finding.startswith(operation.partition("(")[0] + " y: ")
    assert f"can reach {peak}" in finding
