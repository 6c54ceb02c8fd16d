"""Indexing, windows and padding, as `index_select` on few axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.ir.nodes import same_size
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
def unfold(x: Tensor, axis: int, size: int, step: int) -> Any:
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


class Indexed:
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
    view = Indexed(x, indices)
    picked = view.rows.index_select(0, view.chosen.reshape(-1))
    return picked.reshape((*view.chosen.shape, *view.others)).movedim(view.front, view.placed)


def first_places(mask: Tensor, count: int) -> list[Tensor]:
    """Along each axis, the places of the first elements that are set, and then zeros."""
    flat = mask.reshape(-1)
    ranks = flat.long().cumsum(0) - 1
    slots = torch.where(flat, ranks.clamp(max=count), count)
    numbers = torch.zeros(count + 1, dtype=torch.int64).scatter(0, slots, torch.arange(flat.shape[0]))[:count]
    places: list[Tensor] = []
    for size in reversed(mask.shape[1:]):
        rest = numbers // size
        numbers, places = rest, [numbers - rest * size, *places]
    return [numbers, *places]


def cropped(x: Tensor, like: Tensor, skipped_axis: int | None = None) -> Tensor:
    for axis, size in enumerate(like.shape):
        if axis != skipped_axis and not same_size(size, x.shape[axis]):
            x = x.narrow(axis, 0, size)
    return x


@rewrites(aten.gather.default)
def gather(x: Tensor, axis: int, places: Tensor, *_: Any) -> Tensor:
    return cropped(x, places, axis % x.dim()).gather(axis, places)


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
