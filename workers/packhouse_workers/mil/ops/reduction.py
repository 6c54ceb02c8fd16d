from collections.abc import Callable

import torch
from torch import Tensor

from packhouse_workers.mil.registry import operator, register

Reduce = Callable[[Tensor, list[int]], Tensor]


def _product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


# Each keeps the reduced axes.
_REDUCTIONS: dict[str, Reduce] = {
    "reduce_l1_norm": lambda x, axes: x.abs().sum(axes, True),
    "reduce_l2_norm": lambda x, axes: x.square().sum(axes, True).sqrt(),
    "reduce_log_sum": lambda x, axes: x.sum(axes, True).log(),
    "reduce_log_sum_exp": lambda x, axes: torch.logsumexp(x, axes, True),
    "reduce_max": lambda x, axes: x.amax(axes, True),
    "reduce_mean": lambda x, axes: (x if x.is_floating_point() else x.double()).mean(axes, True),
    "reduce_min": lambda x, axes: x.amin(axes, True),
    "reduce_prod": _product,
    "reduce_sum": lambda x, axes: x.sum(axes, True),
    "reduce_sum_square": lambda x, axes: x.square().sum(axes, True),
}


def _reduction(reduce: Reduce) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: list[int] | None = None, keep_dims: bool = False) -> Tensor:
        if axes == []:
            return reduce(x.unsqueeze(0), [0]).squeeze(0)
        axes = axes or list(range(max(1, x.dim())))
        result = reduce(x, axes)
        return result if keep_dims else result.squeeze(axes)

    return apply


for _name in _REDUCTIONS:
    register(_name, _reduction(_REDUCTIONS[_name]))


@operator
def reduce_argmax(x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32") -> Tensor:
    return x.argmax(axis, keep_dims)


@operator
def reduce_argmin(x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32") -> Tensor:
    return x.argmin(axis, keep_dims)


@operator
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return x.cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
