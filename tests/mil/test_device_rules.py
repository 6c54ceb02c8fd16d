"""Each device rule finds its pattern, and leaves alone the nearest program that is known to run."""

import json

import pytest

from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.mil import read_model, rules
from tests.mil.programs import text
from tests.support.cli import packhouse
from tests.support.samples import SAMPLES, needs_samples


def half(*shape):
    return f"tensor<fp16, [{', '.join(map(str, shape))}]>"


def ints(*values):
    return f"tensor<int32, [{len(values)}]>({list(values)})"


def flexible(program, defaults, ranges=None, choices=()):
    def entries(shapes):
        return "{" + ", ".join(f'{{"{name}", {shape}}}' for name, shape in shapes.items()) + "}"

    listed = entries({number: entries(each) for number, each in enumerate(choices)})
    sections = [f'("DefaultShapes", {entries(defaults)})']
    sections += [f'("RangeDims", {entries(ranges)})'] if ranges else []
    sections += [f'("EnumeratedShapes", {listed})'] if choices else []
    return program.replace(
        ") {", f") [FlexibleShapeInformation = tuple<string>(({', '.join(sections)}))] {{", 1
    )


def pair(defaults=(8, 8), choices=((8, 8), (16, 16)), opset="ios18"):
    program = text(f"{half('?')} a, {half('?')} b", f"{half('?')} y = add(x = a, y = b);", opset=opset)
    shapes = [{"a": [a], "b": [b]} for a, b in (defaults, *choices)]
    return flexible(program, shapes[0], choices=shapes[1:])


def stateful(width=32, layer="matmul(x = x, y = held)", data="y", more=""):
    body = f"""
        {half(4, width)} held = read_state(input = memory);
        {half(4, width)} y = {layer};
        {half(4, width)} ones = fill(shape = {ints(4, width)}, value = fp16(1));
        write_state(data = {data}, input = memory);
    """
    return text(f"{half(4, 4)} x, state<{half(4, width)}> memory{more}", body)


def ranged_with_state(**ranges):
    ranges = {"n": [[1, 8]], **ranges}
    defaults = {name: [high for _, high in bounds] for name, bounds in ranges.items()}
    return flexible(stateful(more=f", {half('?')} n"), defaults, ranges)


def select(size, a, mask_size=None):
    inputs = f"{half(2, size)} x, tensor<bool, [{mask_size or 2}, {size}]> mask"
    return text(inputs, f"{half(2, size)} y = select(cond = mask, a = {a}, b = x);")


def twice(program):
    function = program[program.index(" func") : program.rindex("}")]
    return program.replace(function, function + function.replace("main", "other"))


def tiled(size="?", last="reduce_sum"):
    body = f"""
        tensor<int32, [{size}, 4]> wide = tile(x = x, reps = {ints(1, 4)});
        {half(size, 4)} real = cast(x = wide, dtype = string("fp16"));
        {half(4)} y = {last}(x = real, axes = {ints(0)});
    """
    return text(f"tensor<int32, [{size}, 1]> x", body)


def conv(groups=1, dilation=1, weight="w"):
    kernel, options = half(4, 4 // groups, 1), f"groups = int32({groups}), dilations = {ints(dilation)}"
    body = f"""
        {kernel} w = const()[val = {kernel}({[[[1.0]] * (4 // groups)] * 4})];
        {half(1, 4, 9)} y = conv(x = x, weight = {weight}, {options});
    """
    return text(f"{half(1, 4, 9)} x, {kernel} given", body)


def one(call, shape=(1, 2, 32), dtype="fp16", before="identity(x = x)"):
    given = f"tensor<{dtype}, [1, 2, 32]>"
    return text(f"{given} x", f"{given} a = {before}; tensor<{dtype}, {list(shape)}> y = {call};")


def pad(mode, amount):
    return one(f'pad(x = a, mode = string("{mode}"), pad = {ints(0, 0, amount, 0)})')


def below(limit):
    return f"minimum(x = x, y = fp16({limit}))"


def average(stride, excluded="false"):
    options = f"pad = {ints(3, 3)}, strides = {ints(stride)}, exclude_padding_from_average = bool({excluded})"
    return one(f"avg_pool(x = a, {options})")


def loop(dtype):
    blocks = f"({dtype} i) {{ bool go = less(x = i, y = x); }} -> (go) ({dtype} j) {{ }} -> (j)"
    return text(f"{dtype} x", f"{dtype} y = while_loop(loop_vars = (x)) {blocks};")


def scaled(maker):
    body = f"""
        {half(2, 2)} a = {maker}(indices = x);
        {half(2, 2)} y = constexpr_blockwise_shift_scale(data = a, scale = x);
    """
    return text(f"{half(2, 2)} x", body)


def norm(*shape):
    return text(f"{half(*shape)} x", f"{half(*shape)} y = batch_norm(x = x);")


def attention(batch, between="add"):
    scores = half(batch, 2, 8, 8)
    steps = {"a": "matmul(x = x, y = x)", "b": f"{between}(x = a, y = x)", "y": "softmax(x = b)"}
    return text(f"{scores} x", "".join(f"{scores} {name} = {call};" for name, call in steps.items()))


LOG_SUM = {"call": f"reduce_log_sum_exp(x = a, axes = {ints(2)})", "shape": (1, 2)}
# For each rule: programs that break it, then programs that don't.
CASES = {
    "unpaired-shapes": (
        [
            pair(defaults=(16, 16), choices=((8, 16), (16, 8))),
            pair(opset="ios17"),
            pair(choices=[(size, size) for size in range(1, 130)]),
        ],
        [pair(), pair(choices=((16, 8), (8, 16), (8, 8))), pair(choices=((8, 8), (16, 8)), opset="ios17")],
    ),
    "mixed-flexibility": ([ranged_with_state()], [ranged_with_state(x=[[4, 4], [4, 4]]), stateful()]),
    "select-broadcast": (
        [select("?", "fp16(0)"), twice(select(3, "x", mask_size=1))],
        [select("?", "x"), select("?", "x", mask_size=1), select(3, "fp16(0)"), twice(select(3, "x"))],
    ),
    "tiled-integer-sum": ([tiled()], [tiled(size=5), tiled(last="reduce_max")]),
    "grouped-dilation": ([conv(2, 2)], [conv(2, 1), conv(1, 2), conv(4, 2)]),
    "wide-padding": (
        [pad("replicate", 33), pad("reflect", 32)],
        [pad("replicate", 32), pad("reflect", 31), pad("constant", 99)],
    ),
    "empty-tensor": (
        [one("slice_by_size(x = a)", (1, 0, 32))],
        [one("reduce_sum(x = a, axes = tensor<int32, [0]>([]))")],
    ),
    "integer-linear": ([one("linear(x = a)", dtype="int32")], [one("linear(x = a)")]),
    "constant-state": ([stateful(data="ones")], [stateful(), stateful(width=4, data="x")]),
    "state-width": ([stateful(270)], [stateful(256), stateful(4, layer="add(x = x, y = held)")]),
    "ranged-state": ([ranged_with_state(x=[[4, 4], [4, 4]])], [stateful()]),
    "softplus-overflow": (
        [one("softplus(x = a)"), one("softplus(x = a)", before=below(11))],
        [one("softplus(x = a)", dtype="fp32"), one("softplus(x = a)", before=below(10))],
    ),
    "log-sum-exp-overflow": (
        [one(**LOG_SUM), one(**LOG_SUM, before=below(7.7))],
        [one(**LOG_SUM, dtype="fp32"), one(**LOG_SUM, before=below(7.6))],
    ),
    "scaled-palette": ([scaled("constexpr_lut_to_dense")], [scaled("constexpr_sparse_to_dense")]),
    "five-axis-norm": ([norm(1, 2, 3, 4, 5)], [norm(1, 2, 3, 4)]),
    "power-of-two": (
        [one("pow(x = fp16(2), y = a)")],
        [one("pow(x = fp16(4), y = a)"), one("pow(x = a, y = fp16(2))")],
    ),
    "uneven-transpose": (
        [one(f"conv_transpose(x = a, pad = {ints(1, 0)})")],
        [one(f"conv_transpose(x = a, pad = {ints(1, 1, 0, 0)})")],
    ),
    "returned-state": ([stateful()], [stateful(width=4, data="x")]),
    "batched-attention": ([attention(10)], [attention(9), attention(10, "mul")]),
    "same-lower-pool": (
        [one('max_pool(x = a, pad_type = string("same_lower"))')],
        [one('max_pool(x = a, pad_type = string("same"))')],
    ),
    "padded-average": ([average(4)], [average(2), average(4, excluded="true")]),
    "round-ties": ([one("round(x = a)")], [one("floor(x = a)")]),
    "fp16-loop": ([loop("fp16")], [loop("fp32")]),
    "computed-kernel": ([conv(weight="given")], [conv()]),
}


@pytest.fixture
def saved(tmp_path):
    def save(program):
        (tmp_path / "model.mil").write_text(program)
        return tmp_path

    return save


@pytest.mark.parametrize("rule", rules.RULES, ids=lambda rule: rule.name)
def test_a_rule_tells_its_pattern_from_what_runs(saved, rule):
    for programs, expected in zip(CASES[rule.name], (True, False), strict=True):
        for program in programs:
            found = [each.rule for each in rules.check(read_model(saved(program)))]
            assert (rule.name in found) == expected, program


def test_inspect_names_the_place_the_processor_and_the_source(saved):
    folder = saved(one("softplus(x = a)"))
    described = json.loads(packhouse("inspect", folder, "--json").stdout)
    (finding,) = described["device_rules"]
    assert (finding["effect"], finding["processors"], finding["places"]) == (
        "wrong",
        ["neural_engine"],
        ["y"],
    )
    assert "coremltools/issues/2687" in packhouse("inspect", folder).stdout


@needs_samples
def test_nothing_that_runs_on_a_device_raises_an_alarm():
    packages = SAMPLES / "coreml_packages"
    paths = [*SAMPLES.glob("mil/*.mil"), *packages.glob("*/*.mlpackage"), *packages.glob("*/*.mlmodelc")]
    paths += [SAMPLES / "mil/vocoder_pasted_from_web.txt", packages / "ane_attention"]
    assert len(paths) > 20
    assert {path.name: found for path in paths if (found := rules.check(read_model(path)))} == {}


@pytest.mark.parametrize(
    ("program", "warning"),
    [
        (one("softmax(x = a)", before="select(cond = x, a = x, b = fp16(-inf))"), "mask of -inf"),
        (one("softmax(x = a)", before="select(cond = x, a = x, b = fp16(-40000))"), None),
        (one(f"conv(x = a, strides = {ints(5)})"), "factors 2 and 3"),
        (one(f"conv(x = a, strides = {ints(12)})"), None),
        (one("reshape(x = x, shape = a)"), "computed at run time"),
        (one("relu(x = a)", (64, 64, 1)), "the last axis of y is padded"),
        (one("relu(x = a)", (64, 64, 32)), None),
    ],
)
def test_apples_neural_engine_rules(saved, program, warning):
    found = [each for each in describe(saved(program)).warnings if each.startswith("Neural Engine")]
    assert [warning in each for each in found] == ([True] if warning else [])


def test_hand_overs_are_counted_along_a_path(saved):
    steps = ["relu", "cumsum", "cumsum", "relu", "cumsum", "relu", "cumsum", "relu"]
    body = "".join(f"{half(32)} v{at + 1} = {name}(x = v{at});" for at, name in enumerate(steps))
    described = describe(saved(text(f"{half(32)} v0", body, "v8")))
    function = described.functions["main"]
    assert (function.hand_overs, function.neural_engine_share) == (6, 0.5)
    assert any("6 times" in each for each in described.warnings)


@pytest.mark.slow
def test_inspect_checks_the_program_inside_anyones_pte(tmp_path):
    import torch
    from executorch.backends.apple.coreml.partition import CoreMLPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(torch.nn.Softplus(), (torch.randn(2, 32),))
    lowered = to_edge_transform_and_lower(program, partitioner=[CoreMLPartitioner()]).to_executorch()
    (file := tmp_path / "theirs.pte").write_bytes(lowered.buffer)
    assert [each.rule for each in describe(file).device_rules] == ["softplus-overflow"]

    file.write_bytes(lowered.buffer.replace(b'"name":"model.mlpackage"'[::-1], b"?" * 24))
    assert "device rules were not checked" in describe(file).warnings[-1]
