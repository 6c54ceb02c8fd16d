"""Estimates what leaves the Neural Engine, or is slow on it.

Types, ranks, static shapes, alignment, masks, strides and blockwise weights follow Apple's rules:
https://github.com/apple/coreai-models, in neural_engine_rules.md. The rest follows developers' reports.
"""

import math
from collections.abc import Iterator

from packhouse_shared.readers.mil.model import Function
from packhouse_shared.readers.mil.program import Operand, Operation, TensorType, tensor_of
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.sizes import Sizes

_KINDS = {
    "recurrent layers": ("lstm", "gru", "rnn"),
    "branches and loops": ("cond", "while_loop"),
    "gathers and scatters": (
        "gather", "gather_along_axis", "gather_nd", "scatter", "scatter_along_axis", "scatter_nd",
    ),
    "sorts, searches and running sums": ("argsort", "topk", "non_zero", "non_maximum_suppression", "cumsum"),
    "products along an axis": ("reduce_prod",),
    "random numbers": ("random_bernoulli", "random_categorical", "random_normal", "random_uniform"),
    "custom layers": ("custom_layer",),
}  # fmt: skip
_KIND_OF = {operator: kind for kind, operators in _KINDS.items() for operator in operators}
_SIZE_PARAMETERS = ("shape", "reps", "begin", "end", "size", "pad")
_HIGHEST_RANK = 5
_LARGEST_SIDE = 16384
_LARGEST_POOL = 13
# 64 bytes of fp16.
_ROW = 32
_NOTICEABLE_ELEMENTS = 2**16
_FEW_HAND_OVERS = 4


class Placement:
    def __init__(self, function: Function, constants: Constants, sizes: Sizes) -> None:
        self._function = function
        self._constants = constants
        self._sizes = sizes
        self._operations = [each for each in function.block.walk() if not each.is_constant and each.outputs]
        # Why each of these operations runs elsewhere.
        self.elsewhere = {each: reason for each in self._operations if (reason := self._reason(each))}

    def findings(self) -> Iterator[tuple[str, Operation]]:
        for operation, reason in self.elsewhere.items():
            yield f"{reason} are likely to run on the CPU or GPU", operation
        masked: set[Operand] = set()
        for operation in self._operations:
            if operation not in self.elsewhere:
                for problem in self._drawbacks(operation, masked):
                    yield problem, operation

    def remarks(self) -> Iterator[str]:
        """On the function as a whole."""
        inputs = self._function.inputs
        flexible = [each for each in inputs if not all(isinstance(size, int) for size in each.shape)]
        if ranged := [each.name for each in flexible if not each.enumerated_shapes]:
            yield (
                f"{', '.join(ranged)} may take a range of shapes, and all but the default are likely to "
                "run on the CPU or GPU; enumerated shapes avoid that, unless sizes are computed at run time"
            )
        block = self._function.block
        if narrow := [each.name for each in (*block.inputs, *block.outputs) if self._is_narrow(each)]:
            yield f"the last axis of {', '.join(narrow)} is padded to 64 bytes, which at least doubles it"
        if (count := self.hand_overs()) > _FEW_HAND_OVERS:
            yield f"the data is handed to or from other processors {count} times, and each takes time"

    def hand_overs(self) -> int:
        """The most on any path from an input to an output."""
        reached: dict[Operand, dict[bool, int]] = {}
        for operation in self._operations:
            before = [step for each in operation.reads() for step in reached.get(each, {}).items()]
            if operation.type == "cast":
                after = dict(before)
            else:
                away = operation in self.elsewhere
                after = {away: max((count + (was != away) for was, count in before), default=0)}
            reached.update(dict.fromkeys(operation.outputs, after))
        return max((count for each in reached.values() for count in each.values()), default=0)

    def _reason(self, operation: Operation) -> str | None:
        if operation.type in _KIND_OF:
            return _KIND_OF[operation.type]
        sizes = (each for name in _SIZE_PARAMETERS for each in operation.inputs.get(name, []))
        if operation.type == "shape" or not all(map(self._constants.is_constant, sizes)):
            return "operations whose sizes are computed at run time"
        result = operation.outputs[0].type
        if operation.type == "cast" or not isinstance(result, TensorType):
            return None
        if result.dtype in ("fp32", "int32"):
            return f"operations in {result.dtype}"
        shape = result.shape or ()
        if len(shape) > _HIGHEST_RANK:
            return f"tensors of more than {_HIGHEST_RANK} dimensions"
        if operation.type.startswith("conv") and any((side or 0) > _LARGEST_SIDE for side in shape[2:]):
            return f"convolutions with a side over {_LARGEST_SIDE:,}"
        if any(side > _LARGEST_POOL for side in self._integers(operation, "kernel_sizes")):
            return f"pools wider than {_LARGEST_POOL}"
        return None

    def _drawbacks(self, operation: Operation, masked: set[Operand]) -> Iterator[str]:
        """Adds to `masked` the results that may hold -inf."""
        if any(each in masked or self._is_minus_infinity(each) for each in operation.operands()):
            if operation.type in ("softmax", "scaled_dot_product_attention"):
                yield "a mask of -inf can give wrong results in softmax, where -40,000 would not"
            elif operation.type in ("add", "select", "cast", "reshape", "expand_dims", "tile", "fill"):
                masked.update(operation.outputs)
        strides = self._integers(operation, "strides") if operation.type == "conv" else []
        if any(6**16 % stride for stride in strides if stride > 0):
            yield "convolutions are slow unless their strides have only the factors 2 and 3"
        for weight in filter(None, map(self._constants.producers.get, operation.inputs.get("weight", []))):
            if weight.type == "constexpr_lut_to_dense" and max(strides, default=1) > 2:
                yield "palettized convolutions with a stride above 2 have little support"
            if weight.type == "constexpr_blockwise_shift_scale" and self._has_blocks(weight):
                yield "weights quantized in blocks have given wrong results on it, and palettes have not"

    def _integers(self, operation: Operation, name: str) -> list[int]:
        return [each for each in self._constants.parameter(operation, name) or [] if isinstance(each, int)]

    def _is_minus_infinity(self, operand: Operand) -> bool:
        return -math.inf in (self._constants.values(operand) or [])

    def _has_blocks(self, weight: Operation) -> bool:
        return any(math.prod(self._sizes.shape(each)[1:]) > 1 for each in weight.inputs.get("scale", []))

    def _is_narrow(self, operand: Operand) -> bool:
        shape = self._sizes.shape(operand) if tensor_of(operand.type) else []
        return bool(shape) and shape[-1] <= _ROW // 2 and math.prod(shape[:-1]) * _ROW > _NOTICEABLE_ELEMENTS
