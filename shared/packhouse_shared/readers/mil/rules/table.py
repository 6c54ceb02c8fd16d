"""The device rules. Each comes from Apple's documentation or a report made on a device, and names it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from packhouse_shared.manifest import Processor
from packhouse_shared.readers.mil.rules import patterns

# `doubt` is for what is harmless to most models, or rests on too little to stop a package.
Effect = Literal["fails", "wrong", "doubt"]

_ALL: tuple[Processor, ...] = ("cpu", "gpu", "neural_engine")
_ACCELERATORS, _NEURAL_ENGINE = _ALL[1:], _ALL[2:]
_ISSUES = "https://github.com/apple/coremltools/issues"
_PULLS = "https://github.com/apple/coremltools/pull"
_MIL = "https://github.com/apple/coremltools/blob/9.0/coremltools/converters/mil/mil"
_FLEXIBLE_INPUTS = "https://apple.github.io/coremltools/docs-guides/source/flexible-inputs.html"


@dataclass(frozen=True)
class Rule:
    name: str
    find: Callable[[patterns.Subject], Iterable[str]]
    effect: Effect
    processors: tuple[Processor, ...]
    problem: str
    safe_form: str | None
    source: str


RULES = (
    Rule(
        "unpaired-shapes", patterns.unpaired_shapes, "fails", _ALL,
        "an input whose list of shapes doesn't pair up by index with the others'",
        "list at most 128 shapes, as many for each input, with the defaults at one index, for iOS 18",
        _FLEXIBLE_INPUTS,
    ),
    Rule(
        "mixed-flexibility", patterns.mixed_flexibility, "fails", _ALL,
        "a ranged input beside a list of shapes, or with state beside a fixed input,",
        "give every input a range, if only of one size",
        f"{_ISSUES}/2548",
    ),
    Rule(
        "select-broadcast", patterns.select_broadcast, "fails", _ACCELERATORS,
        "a select that broadcasts, with flexible shapes or several functions,",
        "give its three operands one shape",
        "https://github.com/onnxsim/onnxsim/pull/1399",
    ),
    Rule(
        "tiled-integer-sum", patterns.tiled_integer_sum, "fails", _ACCELERATORS,
        "the sum of a flexible int32 tile that was cast to floats",
        "cast before the tile",
        f"{_ISSUES}/2825",
    ),
    Rule(
        "grouped-dilation", patterns.grouped_dilation, "fails", _ALL,
        "a dilated 1-D convolution in groups of several channels",
        "convolve each group apart",
        f"{_ISSUES}/2574",
    ),
    Rule(
        "wide-padding", patterns.wide_padding, "fails", _ALL,
        "reflected or replicated padding that is wider than its axis",
        "gather the elements instead",
        f"{_MIL}/ops/defs/iOS15/tensor_operation.py",
    ),
    Rule(
        "empty-tensor", patterns.empty_tensor, "fails", _ALL,
        "a tensor with a size of 0",
        "leave it out",
        f"{_MIL}/ops/tests/iOS17/test_image_resizing.py",
    ),
    Rule(
        "integer-linear", patterns.integer_linear, "fails", _ALL,
        "a linear layer on int32",
        "use matmul, or cast to floats",
        f"{_MIL}/ops/tests/iOS17/test_linear.py",
    ),
    Rule(
        "constant-state", patterns.constant_state, "fails", _ALL,
        "a constant that is written to state",
        "add it to zeros made from the state",
        "https://github.com/kasper0406/stablehlo-coreml/blob/c7de0da8d561c10fb1058f80f931be921427f0b3/tests/test_stateful.py",
    ),
    Rule(
        "state-width", patterns.state_width, "fails", _NEURAL_ENGINE,
        "state whose last axis isn't a multiple of 32",
        "pad it",
        f"{_ISSUES}/2631",
    ),
    Rule(
        "ranged-state", patterns.ranged_state, "fails", _NEURAL_ENGINE,
        "a model with state and ranges of shapes",
        None,
        f"{_ISSUES}/2325",
    ),
    Rule(
        "softplus-overflow", patterns.softplus_overflow, "wrong", _NEURAL_ENGINE,
        "fp16 softplus of values above 10.4",
        "write it as max(x, softplus(min(x, 10)))",
        f"{_ISSUES}/2687",
    ),
    Rule(
        "log-sum-exp-overflow", patterns.log_sum_exp_overflow, "wrong", _NEURAL_ENGINE,
        "fp16 reduce_log_sum_exp whose sum passes 65,504",
        "subtract the maximum first",
        f"{_ISSUES}/2690",
    ),
    Rule(
        "scaled-palette", patterns.scaled_palette, "fails", _NEURAL_ENGINE,
        "a palette whose weights are then scaled",
        "scale the layer's result instead",
        f"{_PULLS}/2688",
    ),
    Rule(
        "five-axis-norm", patterns.five_axis_norm, "fails", _ACCELERATORS,
        "a batch or instance norm of rank 5",
        "merge two axes first",
        f"{_ISSUES}/2572",
    ),
    Rule(
        "power-of-two", patterns.power_of_two, "wrong", _ALL,
        "a power of the constant 2",
        "raise 4 to half the exponent",
        f"{_PULLS}/2742",
    ),
    Rule(
        "uneven-transpose", patterns.uneven_transpose, "wrong", _ALL,
        "an fp16 transposed convolution that is padded unequally at an axis's two ends",
        "slice its result instead",
        f"{_ISSUES}/2324",
    ),
    Rule(
        "same-lower-pool", patterns.same_lower_pool, "wrong", _ALL,
        "a 1-D pool with same_lower padding",
        "give the padding as numbers",
        f"{_MIL}/ops/tests/iOS14/test_pool.py",
    ),
    Rule(
        "padded-average", patterns.padded_average, "doubt", _ALL,
        "an average pool that counts its padding, with a stride above 2,",
        "pad before the pool",
        f"{_ISSUES}/1901",
    ),
    Rule(
        "round-ties", patterns.round_ties, "doubt", _ALL,
        "round of a value that ends in .5",
        "settle ties with floor and a comparison",
        "https://github.com/webmachinelearning/webnn/issues/817",
    ),
    Rule(
        "fp16-loop", patterns.fp16_loop, "doubt", _ALL,
        "a loop that carries fp16, which Apple's converter never writes,",
        "carry fp32",
        f"{_MIL}/passes/defs/quantization.py",
    ),
    Rule(
        "returned-state", patterns.returned_state, "doubt", _ALL,
        "an output that is also written to state",
        "return a copy",
        f"{_PULLS}/2713",
    ),
    Rule(
        "batched-attention", patterns.batched_attention, "doubt", ("gpu",),
        "attention with an added bias, in a batch of 10 or more,",
        None,
        f"{_ISSUES}/2650",
    ),
    Rule(
        "computed-kernel", patterns.computed_kernel, "doubt", _ACCELERATORS,
        "a convolution whose kernel depends on the inputs",
        None,
        f"{_MIL}/ops/tests/iOS14/test_conv.py",
    ),
)  # fmt: skip
