"""Sorting, searching, counting and running reductions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.ir.nodes import is_static, largest_size
from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-arithmetic")
# Comparing every pair takes memory that grows with the square of the length.
_LONGEST_COMPARED = 2048

rewrites(aten.kthvalue.default)(lambda x, k, axis, keep: _ranked(x, k, axis, keep))
rewrites(aten.median.dim)(lambda x, axis, keep: _ranked(x, (x.shape[axis] + 1) // 2, axis, keep))
rewrites(aten.median.default)(lambda x: x.reshape(-1).median(0).values)
rewrites(aten.nanmedian.default)(lambda x: x.reshape(-1).nanmedian(0).values)
rewrites(aten.logcumsumexp.default)(lambda x, axis: _scan(x, axis, torch.logaddexp))
rewrites(aten.cummax.default)(lambda x, axis: _running_extreme(x, axis, torch.maximum))
rewrites(aten.cummin.default)(lambda x, axis: _running_extreme(x, axis, torch.minimum))
rewrites(aten.cumprod.default)(
    lambda x, axis, dtype: _scan(
        x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), axis, torch.mul
    )
)


@rewrites(aten.sort.stable)
def sort(x: Tensor, stable: bool | None, axis: int, descending: bool) -> Any:
    # No runtime's topk keeps equal elements in order, and integers are often equal.
    has_ties = stable or not x.is_floating_point()
    if has_ties and largest_size(x.shape[axis]) <= _LONGEST_COMPARED:
        return _sort_by_counting(x, axis, descending)
    return x.topk(x.shape[axis], axis, descending)


@rewrites(aten.topk.default)
def topk(x: Tensor, count: int, axis: int, largest: bool, _: bool) -> list[Tensor]:
    if largest_size(x.shape[axis]) > _LONGEST_COMPARED:
        raise Unsuited
    return [part.narrow(axis, 0, count) for part in _sort_by_counting(x, axis, largest)]


def _sort_by_counting(x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    """An element's place is the number of those that go before it."""
    x = x.transpose(axis, -1)
    keys, numbers = x.int() if x.dtype == torch.bool else x, torch.arange(x.shape[-1])
    own, other = keys.unsqueeze(-1), keys.unsqueeze(-2)
    before = (other > own if descending else other < own) | ((other == own) & (numbers < numbers[:, None]))
    order = torch.zeros_like(x, dtype=torch.int64).scatter(-1, before.sum(-1), numbers.expand(x.shape))
    return [x.gather(-1, order).transpose(axis, -1), order.transpose(axis, -1)]


def _ranked(x: Tensor, k: int, axis: int, keep: bool) -> list[Tensor]:
    last = [part.narrow(axis, k - 1, 1) for part in x.topk(k, axis, largest=False)]
    return last if keep else [part.squeeze(axis) for part in last]


@rewrites(aten.nanmedian.dim)
def nanmedian(x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    middle = ((x == x).sum(axis, True) - 1).clamp(min=0) // 2
    place = torch.where(x == x, x, torch.inf).sort(axis).indices.gather(axis, middle)
    return [part if keep else part.squeeze(axis) for part in (x.gather(axis, place), place)]


@rewrites(aten.mode.default)
def mode(x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    """The least of the commonest values, and the last place that has it."""
    x = x.transpose(axis, -1)
    counts = (x.unsqueeze(-1) == x.unsqueeze(-2)).sum(-1)
    found = torch.where(counts == counts.amax(-1, True), x, x.amax(-1, True)).amin(-1, True)
    place = torch.where(x == found, torch.arange(x.shape[-1]), 0).amax(-1, True)
    parts = [part.transpose(axis, -1) for part in (found, place)]
    return parts if keep else [part.squeeze(axis) for part in parts]


@rewrites(aten.histc.default)
def histc(x: Tensor, bins: int, low: Any, high: Any) -> Tensor:
    x = x.reshape(-1)
    if low == high:
        spare = (x.min() == x.max()).to(x.dtype)
        low, high = x.min() - spare, x.max() + spare
    places = ((x - low) * bins / (high - low)).clamp(0, bins - 1).long()
    counts = torch.zeros(bins, dtype=torch.int64).scatter_add(0, places, ((x >= low) & (x <= high)).long())
    return counts.to(x.dtype)


@rewrites(aten.histogram.bins_tensor)
def histogram(x: Tensor, edges: Tensor, weight: Tensor | None, density: bool) -> tuple[Tensor, Tensor]:
    x, is_last = x.reshape(-1, 1), torch.arange(len(edges) - 1) == len(edges) - 2
    inside = ((x >= edges[:-1]) & ((x < edges[1:]) | (is_last & (x == edges[1:])))).to(x.dtype)
    counts = (inside if weight is None else inside * weight.reshape(-1, 1)).sum(0)
    return counts / counts.sum() / edges.diff() if density else counts, edges.clone()


@rewrites(aten.histogram.bin_ct)
def even_histogram(x: Tensor, bins: int, limits: Any, weight: Any, density: bool) -> tuple[Tensor, Tensor]:
    low, high = [torch.full((), each) for each in limits] if limits else (x.min(), x.max())
    spare = (low == high).to(x.dtype) / 2
    return histogram(x, torch.lerp(low - spare, high + spare, torch.arange(bins + 1) / bins), weight, density)


@rewrites(aten.searchsorted.Tensor)
def searchsorted(
    edges: Tensor, x: Tensor, int32: bool, right: bool, side: str | None = None, order: Any = None
) -> Tensor:
    """Counting the edges below a value needs no order."""
    edges = edges if edges.dim() == 1 else edges.unsqueeze(-2)
    passed = x[..., None] >= edges if right or side == "right" else x[..., None] > edges
    return passed.sum(-1).to(torch.int32 if int32 else torch.int64)


@rewrites(aten.repeat_interleave.Tensor)
def repeat_interleave(counts: Tensor, total: int | None) -> Tensor:
    if total is None:
        raise Unsuited
    return searchsorted(counts.cumsum(0), torch.arange(total), counts.dtype == torch.int32, True)


def _numbers(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


def _scan(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A running reduction in log2(length) steps."""
    length = x.shape[axis]
    for step in (2**power for power in range((largest_size(length) - 1).bit_length())):
        if is_static(length):
            joined = combine(x.narrow(axis, step, length - step), x.narrow(axis, 0, length - step))
            x = torch.cat([x.narrow(axis, 0, step), joined], axis)
        else:
            earlier = x.index_select(axis, (torch.arange(length) - step).clamp(min=0))
            x = torch.where(_numbers(x, axis) >= step, combine(x, earlier), x)
    return x.clone()


def _running_extreme(x: Tensor, axis: int, better: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    values = _scan(x, axis, better)
    return [values, _scan(torch.where(x == values, _numbers(x, axis), 0), axis, torch.maximum)]


rewrites(aten.sort.default)(lambda x, axis, descending: sort(x, False, axis, descending))
rewrites(aten.bucketize.Tensor)(lambda x, edges, int32, right: searchsorted(edges, x, int32, right))
