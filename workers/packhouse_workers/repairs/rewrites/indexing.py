"""Indexing, assignment and windows, as `index_select` and `scatter` on few axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.nodes import same_size
from packhouse_workers.repairs.rewrites.registry import Unsuited, family, require_static

aten = torch.ops.aten
rewrites = family("rewrite-indexing")


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).reshape(x.shape)


def _rearranged(operator: Any, x: Tensor, *rest: Any) -> Tensor:
    """Any operator that only moves elements: run on their positions, it says which to gather."""
    require_static(x, rest)
    sources = operator(_positions(x).double(), *rest).long()
    return x.reshape(-1).index_select(0, sources.reshape(-1)).reshape(sources.shape)


def _overwritten(operator: Any, x: Tensor, update: Tensor, *rest: Any) -> Tensor:
    require_static(x, update, rest)
    sources = operator(_positions(x), _positions(update) + x.numel(), *rest)
    both = torch.cat([x.reshape(-1), update.reshape(-1).to(x.dtype)])
    return both.index_select(0, sources.reshape(-1)).reshape(x.shape)


for _operator in (aten.diagonal.default, aten.as_strided.default):
    rewrites(_operator)(partial(_rearranged, _operator))
for _operator in (aten.diagonal_scatter.default, aten.as_strided_scatter.default):
    rewrites(_operator)(partial(_overwritten, _operator))


@rewrites(aten.unfold.default)
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.dim()
    starts = torch.arange((x.shape[axis] - size) // step + 1) * step
    windows = x.index_select(axis, (starts[:, None] + torch.arange(size)).reshape(-1))
    return windows.unflatten(axis, (-1, size)).movedim(axis + 1, -1)


@rewrites(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    if not axes:
        return x.reshape(-1).roll(list(shifts), [0]).reshape(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        if not same_size(cut := -shift % x.shape[axis], 0):
            x = torch.cat([aten.slice(x, axis, cut), aten.slice(x, axis, 0, cut)], axis)
    return x.clone()


@rewrites(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor, update: Tensor, axis: int, start: int | None, end: int | None, step: int
) -> Tensor:
    update, length = update.to(x.dtype), x.shape[axis]
    if step == 1:
        parts = [aten.slice(x, axis, 0, start or 0), update]
        parts += [] if end is None or same_size(end, 2**63 - 1) else [aten.slice(x, axis, end)]
        return torch.cat([part for part in parts if not same_size(part.shape[axis], 0)], axis)
    sources = torch.arange(length)
    require_static(length)
    sources = aten.slice_scatter(sources, torch.arange(update.shape[axis]) + length, 0, start, end, step)
    return torch.cat([x, update], axis).index_select(axis, sources)


@rewrites(aten.select_scatter.default)
def select_scatter(x: Tensor, update: Tensor, axis: int, place: int) -> Tensor:
    return slice_scatter(
        x, update.unsqueeze(axis), axis, place, None if same_size(place, -1) else place + 1, 1
    )


class _Indexed:
    """Advanced indexing as a choice of rows: the indexed axes go first and merge, and so do the others."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise Unsuited
        axes = list(given)
        self.order = axes + [axis for axis in range(x.dim()) if axis not in given]
        self.moved = x.permute(self.order)
        self.others = self.moved.shape[len(axes) :]
        self.rows = self.moved.reshape(math.prod(self.moved.shape[: len(axes)]), -1)
        places = [
            torch.where(index < 0, index + x.shape[axis], index).long() for axis, index in given.items()
        ]
        self.chosen = places[0]
        for axis, place in zip(axes[1:], places[1:], strict=True):
            self.chosen = self.chosen * x.shape[axis] + place
        # The index's own axes stay in place if the indexed axes are neighbours, and else come first.
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.front = list(range(self.chosen.dim()))
        self.placed = [first + axis for axis in self.front]


@rewrites(aten.index.Tensor)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    view = _Indexed(x, indices)
    picked = view.rows.index_select(0, view.chosen.reshape(-1))
    return picked.reshape((*view.chosen.shape, *view.others)).movedim(view.front, view.placed)


@rewrites(aten.index_put.default)
def index_put(x: Tensor, indices: Sequence[Tensor | None], update: Tensor, accumulate: bool) -> Tensor:
    update = update.to(x.dtype)
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and all(each is None for each in skipped):
        trailing = x.dim() - len(skipped) - mask.dim()
        if not same_size(update.numel(), 1) and update.dim() > trailing:
            raise Unsuited
        return torch.where(
            mask.reshape(*mask.shape, *[1] * trailing), x + update if accumulate else update, x
        )
    view = _Indexed(x, indices)
    first = view.placed[0] if view.placed else 0
    shape = (*view.others[:first], *view.chosen.shape, *view.others[first:])
    update = update.reshape(update.shape[max(update.dim() - len(shape), 0) :]).expand(shape)
    update = update.movedim(view.placed, view.front).reshape(view.chosen.numel(), -1)
    places = view.chosen.reshape(-1, 1).expand(update.shape)
    rows = view.rows.scatter_add(0, places, update) if accumulate else view.rows.scatter(0, places, update)
    return rows.reshape(view.moved.shape).permute([view.order.index(axis) for axis in range(x.dim())])


def _cropped(x: Tensor, like: Tensor, skipped_axis: int | None = None) -> Tensor:
    for axis, size in enumerate(like.shape):
        if axis != skipped_axis and not same_size(size, x.shape[axis]):
            x = x.narrow(axis, 0, size)
    return x


@rewrites(aten.gather.default)
def gather(x: Tensor, axis: int, places: Tensor, *_: Any) -> Tensor:
    return _cropped(x, places, axis % x.dim()).gather(axis, places)


@rewrites(aten.scatter.value)
def scatter_value(x: Tensor, axis: int, places: Tensor, fill: float) -> Tensor:
    return x.scatter(axis, places, torch.full(places.shape, fill, dtype=x.dtype))


def _scatter_part(operator: Any, x: Tensor, axis: int, places: Tensor, update: Tensor) -> Tensor:
    """Where the index is smaller than the other operands."""
    part = operator(_cropped(x, places, axis % x.dim()), axis, places, _cropped(update, places))
    for each in range(x.dim()):
        if not same_size(part.shape[each], x.shape[each]):
            part = aten.slice_scatter(_cropped(x, part, each), part, each, 0, part.shape[each])
    result: Tensor = part
    return result


for _operator in (aten.scatter.src, aten.scatter_add.default):
    rewrites(_operator)(partial(_scatter_part, _operator))


def _neutral(reduction: str, dtype: torch.dtype) -> float:
    largest = math.inf if dtype.is_floating_point else min(torch.iinfo(dtype).max, 2**31 - 1)
    return {"amax": -largest, "amin": largest, "prod": 1}.get(reduction, 0)


@rewrites(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, axis: int, places: Tensor, update: Tensor, reduction: str, with_self: bool
) -> Tensor:
    axis, update, neutral = axis % x.dim(), _cropped(update, places), _neutral(reduction, x.dtype)
    if not with_self and reduction != "mean":
        return x.scatter(axis, places, neutral).scatter_reduce(axis, places, update, reduction)
    if reduction == "sum":
        return x.scatter_add(axis, places, update)
    if reduction == "mean":
        counts = torch.full_like(x, with_self).scatter_add(axis, places, torch.ones_like(update))
        total = x.scatter_reduce(axis, places, update, "sum", include_self=with_self)
        return torch.div(total, counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")
    slots = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.dim() - axis))
    spread = torch.where(places.unsqueeze(axis) == slots, update.unsqueeze(axis), neutral)
    result: Tensor = getattr(torch, reduction)(torch.cat([x.unsqueeze(axis + 1), spread], axis + 1), axis + 1)
    return result


def _padded_by_gather(mode: str, x: Tensor, amounts: Sequence[int]) -> Tensor:
    for number, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        last = x.shape[-1 - number] - 1
        places = torch.arange(-before, last + 1 + after)
        places = last - (last - places.abs()).abs() if mode == "reflect" else places.clamp(0, last)
        x = x.index_select(-1 - number, places)
    return x


rewrites(aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)(
    partial(_padded_by_gather, "reflect")
)
rewrites(aten.replication_pad1d.default, aten.replication_pad2d.default, aten.replication_pad3d.default)(
    partial(_padded_by_gather, "replicate")
)


@rewrites(aten.constant_pad_nd.default)
def constant_pad(x: Tensor, amounts: Sequence[int], fill: float) -> Tensor:
    """For amounts that are negative or follow a flexible size, and for integers."""
    for number, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.dim() - 1 - number
        if not (same_size(before, 0) and same_size(after, 0)):
            margins = [torch.sym_max(amount, 0) + 1 for amount in (before, after)]
            fills = [
                torch.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), fill, dtype=x.dtype)
                for size in margins
            ]
            # One spare element at each end keeps every part from being empty.
            x = torch.cat([fills[0], x, fills[1]], axis).narrow(
                axis, margins[0] - before, x.shape[axis] + before + after
            )
    return x.clone()
