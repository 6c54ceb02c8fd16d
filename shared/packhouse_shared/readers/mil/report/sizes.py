"""Works out the sizes that a program leaves open, for its inputs' default shapes.

It follows the operators that flexible models commonly use, and the integer arithmetic on their shapes.
"""

import math
import operator
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from packhouse_shared.readers.mil.model import Function
from packhouse_shared.readers.mil.program import MAX_ELEMENTS, MAX_RANK, Operand, Operation, tensor_of
from packhouse_shared.readers.mil.report.constants import Constants

Shape = list[int]

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "real_div": operator.truediv,
    "floor_div": operator.floordiv, "greater_equal": operator.ge, "equal": operator.eq,
    "maximum": max, "minimum": min,
}  # fmt: skip
_BROADCASTING = {*_ARITHMETIC, "pow", "mod", "select", "not_equal", "greater", "less", "less_equal"}
_BROADCASTING |= {"logical_and", "logical_or", "logical_xor"}
_SAME_SHAPE = {
    "abs", "batch_norm", "band_part", "cast", "ceil", "clip", "cos", "cumsum", "dequantize", "elu", "erf",
    "exp", "floor", "gelu", "identity", "instance_norm", "inverse", "l2_norm", "layer_norm", "leaky_relu",
    "log", "logical_not", "prelu", "quantize", "relu", "relu6", "reverse", "round", "rsqrt", "sigmoid",
    "sigmoid_hard", "sign", "silu", "sin", "slice_update", "softmax", "softplus", "sqrt", "square", "tanh",
    "threshold",
}  # fmt: skip
# A rule that meets something unknown or malformed gives up on that result.
_UNKNOWN = (LookupError, ValueError, TypeError, ArithmeticError)


class Sizes:
    def __init__(self, function: Function, constants: Constants) -> None:
        self._constants = constants
        self._shapes: dict[Operand, Shape] = {}
        self._values: dict[Operand, list[Any]] = {}
        defaults = {feature.name: feature.default_shape for feature in function.inputs}
        for variable in function.block.inputs:
            self._learn(variable, defaults.get(variable.name) or [])
        for operation in function.block.walk():
            if operation.outputs and not operation.is_constant:
                self._follow(operation)

    def is_known(self, operand: Operand) -> bool:
        tensor = tensor_of(operand.type)
        return tensor is None or tensor.count is not None or operand in self._shapes

    def shape(self, operand: Operand) -> Shape:
        """A size that stays unknown counts as 1."""
        tensor = tensor_of(operand.type)
        declared = tensor.shape or () if tensor else ()
        return self._shapes.get(operand) or [1 if size is None else size for size in declared]

    def count(self, operand: Operand) -> int:
        return math.prod(self.shape(operand))

    def _learn(self, operand: Operand, shape: Shape) -> None:
        tensor = tensor_of(operand.type)
        sound = (
            all(isinstance(size, int) and size >= 0 for size in shape) and math.prod(shape) <= MAX_ELEMENTS
        )
        if tensor and tensor.count is None and sound and len(shape) == len(tensor.shape or ()) > 0:
            self._shapes[operand] = [own or size for own, size in zip(tensor.shape or (), shape, strict=True)]

    def _follow(self, operation: Operation) -> None:
        result = operation.outputs[0]
        try:
            if not self.is_known(result):
                shape = self._result_shape(operation)
                for each in operation.outputs:
                    self._learn(each, shape)
            if self.count(result) <= MAX_RANK:
                values = self._result_values(operation)
                if len(values) == self.count(result) and all(abs(value) <= MAX_ELEMENTS for value in values):
                    self._values[result] = values
        except _UNKNOWN:
            pass

    def _shape(self, operand: Operand) -> Shape:
        if not self.is_known(operand):
            raise LookupError
        return list(self.shape(operand))

    def _value(self, operand: Operand) -> list[Any]:
        values = self._constants.values(operand) or self._values[operand]
        if len(values) > 2 * MAX_RANK:
            raise LookupError
        return values

    def _get(self, operation: Operation, name: str, default: list[Any] | None = None) -> list[Any]:
        if name not in operation.inputs and default is not None:
            return default
        values = self._value(operation.inputs[name][0])
        if any(isinstance(value, str) for value in values) != (name == "pad_type"):
            raise ValueError
        return values

    def _result_values(self, op: Operation) -> list[Any]:
        if op.type == "shape":
            return self._shape(op.inputs["x"][0])
        if op.type == "concat":
            return [value for operand in op.inputs["values"] for value in self._value(operand)]
        if op.type == "select":
            return [
                a if c else b for c, a, b in _paired(*(self._get(op, name) for name in ("cond", "a", "b")))
            ]
        x = self._get(op, "x")
        if op.type in _ARITHMETIC:
            return [_ARITHMETIC[op.type](a, b) for a, b in _paired(x, self._get(op, "y"))]
        if op.type == "gather":
            return [x[index] for index in self._get(op, "indices")]
        if op.type == "slice_by_index":
            (kept,) = self._slices(op, [len(x)])
            return [x[kept]] if isinstance(kept, int) else [x[index] for index in kept]
        if op.type in ("cast", "floor", "identity", "expand_dims", "squeeze", "reshape"):
            tensor = tensor_of(op.outputs[0].type)
            return [int(v) for v in x] if op.type == "floor" or (tensor and "int" in tensor.dtype) else x
        raise LookupError

    def _slices(self, op: Operation, shape: Shape) -> list[int | range]:
        off = [False] * len(shape)
        masks = (self._get(op, name, off) for name in ("begin_mask", "end_mask", "squeeze_mask"))
        bounds = (self._get(op, "begin"), self._get(op, "end"), self._get(op, "stride", [1] * len(shape)))
        return [
            int(begin)
            if squeeze
            else range(size)[None if from_start else begin : None if to_end else end : step]
            for size, begin, end, step, from_start, to_end, squeeze in zip(
                shape, *bounds, *masks, strict=True
            )
        ]

    def _result_shape(self, op: Operation) -> Shape:
        if op.type in _BROADCASTING:
            return _broadcast(*map(self._shape, op.operands()))
        match op.type:
            case "fill":
                return self._get(op, "shape")
            case "fill_like":
                return self._shape(op.inputs["ref_tensor"][0])
            case "range_1d":
                return [len(range(*(int(self._get(op, name)[0]) for name in ("start", "end", "step"))))]
            case "scaled_dot_product_attention":
                return [*self._shape(op.inputs["query"][0])[:-1], self._shape(op.inputs["value"][0])[-1]]
            case "concat" | "stack":
                parts, (axis,) = [self._shape(each) for each in op.inputs["values"]], self._get(op, "axis")
                if op.type == "stack":
                    parts = [_with_ones(part, [axis]) for part in parts]
                parts[0][axis] = sum(part[axis] for part in parts)
                return parts[0]
        x = self._shape((op.inputs.get("x") or op.inputs["input"])[0])
        return x if op.type in _SAME_SHAPE else self._transformed(op, x)

    def _transformed(self, op: Operation, x: Shape) -> Shape:
        match op.type:
            case "linear":
                return [*x[:-1], self._shape(op.inputs["weight"][0])[0]]
            case "matmul":
                y = self._shape(op.inputs["y"][0])
                rows = x[-1] if self._get(op, "transpose_x", [False])[0] else x[-2]
                columns = y[-2] if self._get(op, "transpose_y", [False])[0] else y[-1]
                return [*_broadcast(x[:-2], y[:-2]), rows, columns]
            case "transpose":
                return [x[axis] for axis in self._get(op, "perm")]
            case "reshape":
                shape = [int(size) for size in self._get(op, "shape")]
                shape = [size or x[axis - len(shape)] for axis, size in enumerate(shape)]
                return [math.prod(x) // -math.prod(shape) if size == -1 else size for size in shape]
            case "expand_dims":
                return _with_ones(x, self._get(op, "axes"))
            case "tile":
                return [size * int(times) for size, times in zip(x, self._get(op, "reps"), strict=True)]
            case "gather":
                axis = self._get(op, "axis", [0])[0] % len(x)
                return [*x[:axis], *self._shape(op.inputs["indices"][0]), *x[axis + 1 :]]
            case "slice_by_index":
                return [len(kept) for kept in self._slices(op, x) if isinstance(kept, range)]
            case "pad":
                pad = [0] * 2 * len(x) + self._get(op, "pad")
                return [x[axis] + pad[2 * axis] + pad[2 * axis + 1] for axis in range(-len(x), 0)]
            case "conv" | "conv_transpose" | "max_pool" | "avg_pool":
                return self._windowed(op, x)
            case "split" if len({each.type for each in op.outputs}) == 1 and _declares(
                op, self._get(op, "axis")[0]
            ):
                return x
        if op.type != "squeeze" and not op.type.startswith("reduce_"):
            raise LookupError
        axes = {axis % len(x) for axis in self._get(op, "axis" if "arg" in op.type else "axes")}
        keep = self._get(op, "keep_dims", [False])[0]
        return [1 if axis in axes else size for axis, size in enumerate(x) if keep or axis not in axes]

    def _windowed(self, op: Operation, x: Shape) -> Shape:
        """The channels are always declared."""
        rank = len(x) - 2
        kernel = (
            self._shape(op.inputs["weight"][0])[2:] if "conv" in op.type else self._get(op, "kernel_sizes")
        )
        strides, dilations = (self._get(op, name, [1] * rank) for name in ("strides", "dilations"))
        (kind,) = self._get(op, "pad_type", ["valid"])
        pad = self._get(op, "pad") if kind == "custom" else [0] * 2 * rank
        shape = x[:2]
        for axis, (size, stride) in enumerate(zip(x[2:], strides, strict=True)):
            lost = (kernel[axis] - 1) * dilations[axis] + 1 - pad[2 * axis] - pad[2 * axis + 1]
            if op.type == "conv_transpose":
                shape.append(size * stride if kind == "same" else (size - 1) * stride + lost)
            elif self._get(op, "ceil_mode", [False])[0]:
                shape.append(-((lost - size) // stride) + 1)
            else:
                shape.append(-(-size // stride) if "same" in kind else (size - lost) // stride + 1)
        return shape


def _declares(operation: Operation, axis: int) -> bool:
    tensor = tensor_of(operation.outputs[0].type)
    return bool(tensor and tensor.shape and tensor.shape[axis])


def _paired(*lists: list[Any]) -> list[tuple[Any, ...]]:
    length = max(map(len, lists))
    return list(zip(*(each * length if len(each) == 1 else each for each in lists), strict=True))


def _broadcast(*shapes: Shape) -> Shape:
    return [max(sizes) for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)][::-1]


def _with_ones(shape: Shape, axes: list[int]) -> Shape:
    shape = list(shape)
    for axis in sorted([axis % (len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return shape
