"""Guesses at what leaves the Neural Engine. Apple publishes no rules; these come from developers' reports."""

from collections.abc import Iterator

from packhouse_shared.readers.mil.model import Function
from packhouse_shared.readers.mil.program import Operation, TensorType
from packhouse_shared.readers.mil.report.constants import Constants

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
_LARGEST_SIDE = 16384
_LARGEST_POOL = 13


def fallbacks(function: Function, constants: Constants) -> Iterator[tuple[str, Operation]]:
    for operation in function.block.walk():
        if what := _reason(operation, constants):
            yield f"{what} are likely to run on the CPU or GPU", operation


def _reason(operation: Operation, constants: Constants) -> str | None:
    if operation.type in _KIND_OF:
        return _KIND_OF[operation.type]
    if operation.is_constant or operation.type == "cast" or not operation.outputs:
        return None
    result = operation.outputs[0].type
    if isinstance(result, TensorType) and result.dtype == "fp32":
        return "operations in fp32"
    sides = result.shape[2:] if isinstance(result, TensorType) and result.shape else ()
    if operation.type.startswith("conv") and any((side or 0) > _LARGEST_SIDE for side in sides):
        return f"convolutions with a side over {_LARGEST_SIDE:,}"
    kernel = constants.parameter(operation, "kernel_sizes") or []
    if any(isinstance(side, int) and side > _LARGEST_POOL for side in kernel[:3]):
        return f"pools wider than {_LARGEST_POOL}"
    return None


def ranged_inputs(function: Function) -> list[str]:
    return [
        feature.name
        for feature in function.inputs
        if not feature.enumerated_shapes and not all(isinstance(size, int) for size in feature.shape)
    ]
