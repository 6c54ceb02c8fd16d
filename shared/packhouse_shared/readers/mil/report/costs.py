"""Arithmetic, weights and memory. A multiplication and its addition are two FLOPs."""

import math
from collections.abc import Iterator

from packhouse_shared.readers.mil.model import Model
from packhouse_shared.readers.mil.program import BITS, Blob, Block, Constant, Operand, Operation, TensorType
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.sizes import Sizes

_MOVES = {
    "batch_to_space", "cast", "classify", "concat", "cond", "crop", "depth_to_space", "expand_dims", "fill",
    "fill_like", "flatten2d", "gather", "gather_along_axis", "gather_nd", "identity", "pad", "pixel_shuffle",
    "pixel_unshuffle", "range_1d", "read_state", "reshape", "reshape_like", "reverse", "shape",
    "slice_by_index", "slice_by_size", "slice_update", "sliding_windows", "space_to_batch", "space_to_depth",
    "split", "squeeze", "stack", "tile", "transpose", "while_loop",
}  # fmt: skip


def flops(operation: Operation, sizes: Sizes, constants: Constants) -> int:
    """Anything but a product counts one for each element of its largest tensor."""
    if operation.is_constant or operation.type in _MOVES or not operation.outputs:
        return 0
    shapes = {name: sizes.shape(operands[0]) for name, operands in operation.inputs.items() if operands}
    results = sizes.count(operation.outputs[0])
    match operation.type, shapes:
        case "conv" | "linear", {"weight": [_, *taken]}:
            return 2 * results * math.prod(taken)
        case "conv_transpose", {"x": x, "weight": [_, *given]}:
            return 2 * math.prod(x) * math.prod(given)
        case "matmul", {"x": [*leading, last]}:
            return (
                2
                * results
                * (leading[-1] if leading and constants.number(operation, "transpose_x") else last)
            )
        case "einsum", {"values": [*_, last]}:
            return 2 * results * last
        case "scaled_dot_product_attention", {"query": [*rows, width], "value": [*_, keys, value_width]}:
            return 2 * math.prod(rows) * keys * (width + value_width)
        case "lstm" | "gru" | "rnn", {"x": [steps, batch, _]}:
            return (
                2 * steps * batch * sum(math.prod(each) for name, each in shapes.items() if "weight" in name)
            )
    return max(results, math.prod(shapes.get("x", [])))


def stored_weights(operation: Operation) -> Iterator[tuple[Blob, TensorType]]:
    for operand in operation.operands():
        if (
            isinstance(operand, Constant)
            and isinstance(operand.data, Blob)
            and isinstance(operand.type, TensorType)
        ):
            yield operand.data, operand.type


def all_weights(model: Model) -> dict[Blob, TensorType]:
    """A weight that several operations or functions share is there once."""
    return {
        blob: type_
        for function in model.functions.values()
        for operation in function.block.walk()
        for blob, type_ in stored_weights(operation)
    }


def weight_bytes(operation: Operation, constants: Constants, depth: int = 4) -> int:
    """As stored, so after compression, which may be several operations deep."""
    own = sum(type_.nbytes for _, type_ in stored_weights(operation))
    makers = {constants.producers[each] for each in operation.reads() if constants.is_constant(each)}
    if depth == 0 or operation.blocks:
        return own
    return own + sum(weight_bytes(maker, constants, depth - 1) for maker in list(makers)[:16])


def peak_activation_bytes(block: Block, sizes: Sizes, constants: Constants) -> int:
    """The most that is alive at once, if operations run in order and none is fused or works in place."""

    def size(operand: Operand) -> int:
        if not isinstance(operand.type, TensorType) or constants.is_constant(operand):
            return 0
        return -(-sizes.count(operand) * BITS[operand.type.dtype] // 8)

    peak = alive = sum(map(size, block.inputs))
    for operation, finished in zip(block.operations, block.last_uses(), strict=True):
        alive += sum(map(size, operation.outputs))
        inside = max((peak_activation_bytes(each, sizes, constants) for each in operation.blocks), default=0)
        peak = max(peak, alive + inside)
        alive -= sum(map(size, finished))
    return peak
