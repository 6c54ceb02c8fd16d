"""How much arithmetic a case does, and roughly how long that takes, from its shapes alone."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from packhouse_shared.bench.arguments import Arguments, TensorSpec, tensors_in
from packhouse_shared.bench.cases import short_name


def _product(left: TensorSpec, right: TensorSpec, *_: Any) -> int:
    batch = zip_longest(reversed(left.shape[:-2]), reversed(right.shape[:-2]), fillvalue=1)
    columns = right.shape[-1] if len(right.shape) > 1 else 1
    return 2 * math.prod(map(max, batch)) * math.prod(left.shape[-2:]) * columns


def _added_product(_: Any, left: TensorSpec, right: TensorSpec, *__: Any) -> int:
    return _product(left, right)


def _linear(data: TensorSpec, weight: TensorSpec, *_: Any) -> int:
    return 2 * math.prod(data.shape[:-1]) * math.prod(weight.shape)


def _per_axis(value: int | Sequence[int], axes: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * axes if len(values) == 1 else values


def _convolution(
    data: TensorSpec,
    weight: TensorSpec,
    _bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: Any = False,
    *_: Any,
) -> int:
    axes = len(weight.shape) - 2
    places = list(data.shape[-axes:])
    # In conv2d and its kin the seventh argument is the number of groups.
    if transposed is not True and padding != "same":
        settings = (
            _per_axis(each, axes) for each in (stride, 0 if padding == "valid" else padding, dilation)
        )
        places = [
            (size + 2 * pad - gap * (kernel - 1) - 1) // step + 1
            for size, kernel, step, pad, gap in zip(places, weight.shape[2:], *settings, strict=True)
        ]
    return 2 * math.prod(data.shape[: -axes - 1]) * math.prod(places) * math.prod(weight.shape)


def _transposed_convolution(data: TensorSpec, weight: TensorSpec, *_: Any) -> int:
    return _convolution(data, weight, transposed=True)


def _convolution_backward(_: Any, data: TensorSpec, weight: TensorSpec, *rest: Any) -> int:
    wanted = rest[-1]
    return _convolution(data, weight, *rest) * (bool(wanted[0]) + bool(wanted[1]))


def _attention(query: TensorSpec, key: TensorSpec, value: TensorSpec, *_: Any) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mm", "bmm", "matmul"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), _added_product),
    **dict.fromkeys(("convolution", "_convolution", "conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _transposed_convolution),
    "linear": _linear,
    "convolution_backward": _convolution_backward,
    "scaled_dot_product_attention": _attention,
}


def count_flops(operator: str, arguments: Arguments) -> int | None:
    """For products, convolutions and attention. Memory, not arithmetic, limits the others."""
    formula = _FORMULAS.get(short_name(operator))
    try:
        return max(0, int(formula(*arguments.positional))) if formula else None
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError, OverflowError):
        return None  # The operator itself will say what is wrong with these arguments.


# These give another view of their input, and touch no data.
_VIEWS = {
    "view", "_unsafe_view", "alias", "detach", "expand", "permute", "select", "slice", "split", "squeeze",
    "split_with_sizes", "t", "transpose", "unbind", "unsqueeze", "unsqueeze_", "as_strided", "as_strided_",
}  # fmt: skip
# Seconds of overhead, bytes a second and FLOP a second of a typical device of each kind.
_TYPICAL = {"cpu": (3e-6, 2e10, 1e11), "cuda": (5e-6, 1.5e12, 1e14), "mps": (2e-4, 1e11, 3e12)}


def guess_call_seconds(operator: str, arguments: Arguments, device: str) -> float:
    """Serves to plan with until the case has been timed."""
    overhead, bandwidth, speed = _TYPICAL.get(device, _TYPICAL["cpu"])
    if short_name(operator) in _VIEWS:
        return overhead
    sizes = [tensor.storage_bytes for tensor in tensors_in(arguments)]
    moved, flops = sum(sizes) + max(sizes, default=0), count_flops(operator, arguments) or 0
    return overhead + max(min(moved, 10**30) / bandwidth, min(flops, 10**30) / speed)
