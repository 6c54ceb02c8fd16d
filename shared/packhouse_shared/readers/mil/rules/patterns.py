"""Finds each rule's pattern in one function, and gives the names of the places."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import zip_longest

from packhouse_shared.interface import Range
from packhouse_shared.readers.mil.model import Feature, Function
from packhouse_shared.readers.mil.program import Operand, Operation, TensorType, is_float, tensor_of
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.fp16 import Fp16Hazards
from packhouse_shared.readers.mil.report.sizes import Sizes

MOST_SHAPES = 128
STATE_WIDTH = 32
_SOFTPLUS_LIMIT = 10.39
_LARGEST = 65504.0
_UNKNOWN = TensorType("string", None)


class Subject:
    def __init__(self, function: Function, is_one_of_several: bool) -> None:
        self.function = function
        self.is_one_of_several = is_one_of_several
        self.constants = Constants(function.block)
        self.operations = [each for each in function.block.walk() if not each.is_constant]

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.function, self.constants)

    @cached_property
    def hazards(self) -> Fp16Hazards:
        return Fp16Hazards(self.function.block, self.sizes, self.constants)

    @cached_property
    def varying(self) -> set[Operand]:
        """What depends on an input or a state."""
        found: set[Operand] = set(self.function.block.inputs)
        for operation in self.operations:
            found.update(variable for block in operation.blocks for variable in block.inputs)
            if operation.blocks or operation.type.startswith("random") or found & set(operation.operands()):
                found.update(operation.outputs)
        return found

    def numbers(self, operation: Operation, name: str) -> list[float]:
        values = self.constants.parameter(operation, name) or []
        return [each for each in values if isinstance(each, int | float)]

    def maker(self, operation: Operation, kind: str, name: str = "x") -> Operation | None:
        """The operation that made an operand, if it is of this kind."""
        makers = (self.constants.producers.get(each) for each in operation.inputs.get(name, []))
        return next((each for each in makers if each and each.type == kind), None)


Pattern = Callable[[Subject], Iterator[str]]


def _operations(*kinds: str) -> Callable[[Callable[[Subject, Operation], object]], Pattern]:
    """Makes a pattern of a test on each operation of these kinds, or of any kind."""

    def pattern(matches: Callable[[Subject, Operation], object]) -> Pattern:
        return lambda subject: (
            each.outputs[0].name if each.outputs else each.name or each.type
            for each in subject.operations
            if (not kinds or each.type in kinds) and matches(subject, each)
        )

    return pattern


def _type(operation: Operation, name: str = "x") -> TensorType:
    return next(filter(None, (tensor_of(each.type) for each in operation.inputs.get(name, []))), _UNKNOWN)


def _shape(operation: Operation, name: str = "x") -> tuple[int | None, ...]:
    return _type(operation, name).shape or ()


def _is_ranged(feature: Feature) -> bool:
    return any(isinstance(size, Range) for size in feature.shape) or (
        None in feature.shape and feature.default_shape is not None
    )


def unpaired_shapes(subject: Subject) -> Iterator[str]:
    listed = subject.function.listed_inputs
    lengths = {len(each.enumerated_shapes) for each in listed}
    defaults = tuple(each.default_shape for each in listed)
    if len(listed) > 1 and (
        subject.function.opset < 18
        or len(lengths) > 1
        or (all(defaults) and defaults not in zip(*(each.enumerated_shapes for each in listed), strict=True))
    ):
        yield from (each.name for each in listed)
    else:
        yield from (each.name for each in listed if len(each.enumerated_shapes) > MOST_SHAPES)


def mixed_flexibility(subject: Subject) -> Iterator[str]:
    function = subject.function
    if any(map(_is_ranged, function.inputs)):
        yield from (each.name for each in function.listed_inputs)
        if function.states:
            yield from (each.name for each in function.inputs if each.shape and not each.default_shape)


@_operations("select")
def select_broadcast(subject: Subject, operation: Operation) -> bool:
    axes = zip_longest(*(_shape(operation, name)[::-1] for name in operation.inputs), fillvalue=1)
    return any(1 in sizes and (None in sizes or (subject.is_one_of_several and len(set(sizes)) > 1))
               for sizes in axes)  # fmt: skip


@_operations("reduce_sum")
def tiled_integer_sum(subject: Subject, operation: Operation) -> bool:
    cast = subject.maker(operation, "cast")
    if not cast or not subject.maker(cast, "tile"):
        return False
    return _type(cast).dtype == "int32" and None in _shape(cast) and is_float(_type(operation).dtype)


@_operations("conv")
def grouped_dilation(subject: Subject, operation: Operation) -> bool:
    """Dilated convolutions with one channel a group run in models that Apple ships."""
    kernel = _shape(operation, "weight")
    options = (max(subject.numbers(operation, name), default=1) for name in ("groups", "dilations"))
    return len(kernel) == 3 and kernel[1] != 1 and min(options) > 1


@_operations("pad")
def wide_padding(subject: Subject, operation: Operation) -> bool:
    mode = subject.constants.parameter(operation, "mode")
    if mode not in (["reflect"], ["replicate"]):
        return False
    sides = (size for size in _shape(operation)[::-1] for _ in range(2))
    pairs = zip(subject.numbers(operation, "pad")[::-1], sides, strict=False)
    return any(size and amount > size - (mode == ["reflect"]) for amount, size in pairs)


@_operations()
def empty_tensor(subject: Subject, operation: Operation) -> bool:
    """An empty list of axes or sizes is only a parameter."""
    data = (each for name in ("x", "y", "values", "updates") for each in operation.inputs.get(name, []))
    tensors = (tensor_of(each.type) for each in (*data, *operation.outputs))
    return operation.type != "shape" and any(each and 0 in (each.shape or ()) for each in tensors)


@_operations("linear")
def integer_linear(_: Subject, operation: Operation) -> bool:
    return _type(operation).dtype == "int32"


@_operations("write_state")
def constant_state(subject: Subject, operation: Operation) -> bool:
    return subject.varying.isdisjoint(operation.inputs.get("data", []))


def state_width(subject: Subject) -> Iterator[str]:
    """Core ML leaves a model without layers on the CPU, where any width works."""
    layers = ("conv", "conv_transpose", "linear", "matmul", "einsum", "scaled_dot_product_attention")
    results = (out.type for each in subject.operations if each.type in layers for out in each.outputs)
    if any(isinstance(each, TensorType) and each.dtype == "fp16" for each in results):
        for state in subject.function.states:
            if any(isinstance(size, int) and size % STATE_WIDTH for size in state.shape[-1:]):
                yield state.name


def ranged_state(subject: Subject) -> Iterator[str]:
    if subject.function.states:
        yield from (each.name for each in subject.function.inputs if _is_ranged(each))


@_operations("softplus")
def softplus_overflow(subject: Subject, operation: Operation) -> bool:
    return _type(operation).dtype == "fp16" and subject.hazards.bounds(operation, "x")[1] > _SOFTPLUS_LIMIT


@_operations("reduce_log_sum_exp")
def log_sum_exp_overflow(subject: Subject, operation: Operation) -> bool:
    if _type(operation).dtype != "fp16" or not operation.outputs:
        return False
    terms = subject.sizes.count(operation.inputs["x"][0]) / max(1, subject.sizes.count(operation.outputs[0]))
    return subject.hazards.bounds(operation, "x")[1] > math.log(_LARGEST / max(1, terms))


def scaled_palette(subject: Subject) -> Iterator[str]:
    scalings = (each for each in subject.function.block.walk() if each.type.endswith("blockwise_shift_scale"))
    return (
        each.outputs[0].name for each in scalings if subject.maker(each, "constexpr_lut_to_dense", "data")
    )


@_operations("batch_norm", "instance_norm")
def five_axis_norm(_: Subject, operation: Operation) -> bool:
    return len(_shape(operation)) == 5


@_operations("pow")
def power_of_two(subject: Subject, operation: Operation) -> bool:
    return set(subject.numbers(operation, "x")) == {2}


@_operations("conv_transpose")
def uneven_transpose(subject: Subject, operation: Operation) -> bool:
    sides = subject.numbers(operation, "pad")
    return _type(operation).dtype == "fp16" and sides[::2] != sides[1::2]


@_operations("write_state")
def returned_state(subject: Subject, operation: Operation) -> bool:
    update = subject.maker(operation, "slice_update", "data")
    written = [*operation.inputs.get("data", []), *(update.inputs.get("update", []) if update else [])]
    return any(each in subject.function.block.outputs for each in written)


@_operations("softmax")
def batched_attention(subject: Subject, operation: Operation) -> bool:
    biased, shape = subject.maker(operation, "add"), _shape(operation)
    return bool(biased and subject.maker(biased, "matmul")) and len(shape) == 4 and (shape[0] or 0) >= 10


@_operations("avg_pool", "max_pool", "l2_pool")
def same_lower_pool(subject: Subject, operation: Operation) -> bool:
    return len(_shape(operation)) == 3 and subject.constants.parameter(operation, "pad_type") == [
        "same_lower"
    ]


@_operations("avg_pool")
def padded_average(subject: Subject, operation: Operation) -> bool:
    return (
        subject.constants.parameter(operation, "exclude_padding_from_average") != [True]
        and any(subject.numbers(operation, "pad"))
        and max(subject.numbers(operation, "strides"), default=1) > 2
    )


@_operations("round")
def round_ties(*_: object) -> bool:
    return True


@_operations("while_loop")
def fp16_loop(_: Subject, operation: Operation) -> bool:
    return any(isinstance(each.type, TensorType) and each.type.dtype == "fp16" for each in operation.outputs)


@_operations("conv", "conv_transpose")
def computed_kernel(subject: Subject, operation: Operation) -> bool:
    return not subject.varying.isdisjoint(operation.inputs.get("weight", []))
