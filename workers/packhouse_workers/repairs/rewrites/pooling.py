"""Pooling, from slices, gathers and plainer pooling."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.ir.nodes import spread
from packhouse_workers.repairs.rewrites.registry import Unsuited, family, require_static

aten = torch.ops.aten
rewrites = family("rewrite-layers")


def _with_batch(operator: Any, x: Tensor, *options: Any) -> Any:
    if x.dim() != 3:
        raise Unsuited
    result = operator(x[None], *options)
    return result[0] if isinstance(result, Tensor) else [each[0] for each in result]


for _operator in (aten.max_pool2d.default, aten.max_pool2d_with_indices.default, aten.avg_pool2d.default):
    family(None)(_operator)(partial(_with_batch, _operator))


def _max_pool(
    rank: int, x: Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int],
    dilation: Sequence[int], ceil: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The largest of one strided slice for each place in the kernel, and where it was."""
    kernel, stride, padding, dilation = (
        spread(each, rank) for each in (kernel, stride or kernel, padding, dilation)
    )
    require_static(x.shape[-rank:])
    pool = getattr(aten, f"max_pool{rank}d_with_indices")
    sizes = pool(x, kernel, stride, padding, dilation, ceil)[0].shape[-rank:]
    margins = [
        side
        for pad, step in zip(padding[::-1], stride[::-1], strict=True)
        for side in (pad, pad + step * ceil)
    ]

    def windows(source: Any, fill: float) -> Tensor:
        source = functional.pad(source, margins, value=fill) if any(margins) else source
        slices = [
            [slice(tap * gap, tap * gap + (size - 1) * step + 1, step) for tap in range(taps)]
            for taps, gap, size, step in zip(kernel, dilation, sizes, stride, strict=True)
        ]
        return torch.stack([source[..., *part].flatten(-rank) for part in itertools.product(*slices)], -1)

    values = windows(x, -math.inf)
    places = windows(torch.arange(math.prod(x.shape[-rank:])).reshape(x.shape[-rank:]), 0)
    best = values.argmax(-1) + torch.arange(len(places)) * places.shape[-1]
    return values.amax(-1).unflatten(-1, sizes), places.reshape(-1)[best].unflatten(-1, sizes)


rewrites(aten.max_pool2d_with_indices.default)(partial(_max_pool, 2))
rewrites(aten.max_pool3d_with_indices.default)(partial(_max_pool, 3))


@rewrites(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: Tensor, places: Tensor, size: Sequence[int], *_: Any) -> Any:
    values, places = x.flatten(-len(size)), places.flatten(-len(size))
    blank = torch.zeros(*values.shape[:-1], math.prod(size), dtype=x.dtype)
    return blank.scatter(-1, places, values).unflatten(-1, size)


@rewrites(aten.avg_pool3d.default)
def avg_pool3d(
    x: Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], ceil: bool,
    with_padding: bool, divisor: int | None,
) -> Any:  # fmt: skip
    kernel, stride, padding = (spread(each, 3) for each in (kernel, stride or kernel, padding))
    planes = functional.avg_pool2d(
        x.flatten(0, -3), kernel[1:], stride[1:], padding[1:], ceil, with_padding, divisor
    )
    columns = planes.reshape(-1, x.shape[-3], planes.shape[-2] * planes.shape[-1])
    depth = [(kernel[0], 1), (stride[0], 1), (padding[0], 0)]
    pooled = aten.avg_pool2d(columns, *depth, ceil, with_padding, divisor and 1)
    return pooled.reshape(*x.shape[:-3], -1, *planes.shape[-2:])


@rewrites(aten.avg_pool2d.default)
def avg_pool2d(
    x: Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], ceil: bool,
    with_padding: bool, divisor: int | None,
) -> Any:  # fmt: skip
    require_static(x.shape[-2:])
    for axis in (0, 1):
        options = [
            [spread(option, 2)[axis], other]
            for option, other in ((kernel, 1), (stride or kernel, 1), (padding, 0))
        ]
        identity = torch.eye(x.shape[-2], dtype=x.dtype)[None]
        x = (aten.avg_pool2d(identity, *options, ceil, with_padding, divisor and 1)[0] @ x).mT
    return x / divisor if divisor else x


@rewrites(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Gathers every window. A short one repeats its last element."""
    flat = x.flatten(-len(sizes))
    if set(sizes) == {1}:
        return flat.amax(-1, True).unflatten(-1, sizes), flat.argmax(-1, True).unflatten(-1, sizes)
    places = torch.zeros(1, 1, dtype=torch.int64)
    for before, after in zip(x.shape[-len(sizes) :], sizes, strict=True):
        numbers = torch.arange(after)[:, None]
        last = ((numbers + 1) * before - 1) // after
        own = torch.minimum(numbers * before // after + torch.arange(before // after + 2), last)
        places = (places[:, None, :, None] * before + own[:, None]).flatten(2).flatten(0, 1)
    values = flat.index_select(-1, places.reshape(-1)).unflatten(-1, places.shape)
    best = values.argmax(-1) + torch.arange(places.shape[0]) * places.shape[1]
    return values.amax(-1).unflatten(-1, sizes), places.reshape(-1)[best].unflatten(-1, sizes)
