"""Assignment to parts of a tensor, as concatenation, `where`, and `scatter` on few axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from packhouse_workers.ir.nodes import same_size
from packhouse_workers.repairs.rewrites.indexing import Indexed, cropped, first_places
from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-indexing")


@rewrites(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor, update: Tensor, axis: int, start: int | None, end: int | None, step: int
) -> Tensor:
    update, length = update.to(x.dtype), x.shape[axis]
    if step == 1:
        parts = [aten.slice(x, axis, 0, start or 0), update]
        parts += [] if end is None or same_size(end, 2**63 - 1) else [aten.slice(x, axis, end)]
        return torch.cat([part for part in parts if not same_size(part.shape[axis], 0)], axis)
    places, start = torch.arange(length), start or 0
    offsets = places - (torch.sym_max(length + start, 0) if start < 0 else start)
    is_written = (offsets >= 0) & (offsets % step == 0) & (offsets < update.shape[axis] * step)
    sources = torch.where(is_written, offsets // step + length, places)
    return torch.cat([x, update], axis).index_select(axis, sources)


@rewrites(aten.select_scatter.default)
def select_scatter(x: Tensor, update: Tensor, axis: int, place: int) -> Tensor:
    return slice_scatter(
        x, update.unsqueeze(axis), axis, place, None if same_size(place, -1) else place + 1, 1
    )


def _count_before(mask: Tensor) -> Tensor:
    return (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)


@rewrites(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return torch.where(mask, source.reshape(-1).index_select(0, _count_before(mask)).reshape(x.shape), x)


@rewrites(aten.index_put.default)
def index_put(x: Tensor, indices: Sequence[Tensor | None], update: Tensor, accumulate: bool) -> Tensor:
    update = update.to(x.dtype)
    if has_free_unbacked_symbols(update.shape):
        raise Unsuited
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and all(each is None for each in skipped):
        trailing = x.dim() - len(skipped) - mask.dim()
        mask_axis = update.dim() - trailing - 1
        if mask_axis >= 0:
            # The update has a row for each place that the mask has set.
            rows = _count_before(mask).clamp(max=update.shape[mask_axis] - 1)
            update = update.index_select(mask_axis, rows).unflatten(mask_axis, mask.shape)
        chosen = mask.reshape(*mask.shape, *[1] * trailing)
        return torch.where(chosen, x + update if accumulate else update, x).reshape(x.shape)
    view = Indexed(x, indices)
    first = view.placed[0] if view.placed else 0
    shape = (*view.others[:first], *view.chosen.shape, *view.others[first:])
    update = update.reshape(update.shape[max(update.dim() - len(shape), 0) :]).expand(shape)
    update = update.movedim(view.placed, view.front).reshape(view.chosen.numel(), -1)
    places = view.chosen.reshape(-1, 1).expand(update.shape)
    rows = view.rows.scatter_add(0, places, update) if accumulate else view.rows.scatter(0, places, update)
    return rows.reshape(view.moved.shape).permute([view.order.index(axis) for axis in range(x.dim())])


@rewrites(aten.scatter.value)
def scatter_value(x: Tensor, axis: int, places: Tensor, fill: float) -> Tensor:
    return x.scatter(axis, places, torch.full(places.shape, fill, dtype=x.dtype))


def _scatter_part(operator: Any, x: Tensor, axis: int, places: Tensor, update: Tensor) -> Tensor:
    """Where the index is smaller than the other operands."""
    part = operator(cropped(x, places, axis % x.dim()), axis, places, cropped(update, places))
    for each in range(x.dim()):
        if not same_size(part.shape[each], x.shape[each]):
            part = aten.slice_scatter(cropped(x, part, each), part, each, 0, part.shape[each])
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
    axis, update, neutral = axis % x.dim(), cropped(update, places), _neutral(reduction, x.dtype)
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
    reduce = getattr(torch, reduction)
    gathered = reduce(spread, axis + 1)
    # The index may be smaller than `x` along the other axes.
    amounts = [
        side for have, whole in zip(gathered.shape, x.shape, strict=True) for side in (whole - have, 0)
    ]
    if not all(same_size(each, 0) for each in amounts):
        gathered = torch.constant_pad_nd(gathered, amounts[::-1], neutral)
    result: Tensor = reduce(torch.stack([x, gathered]), 0)
    return result


@rewrites(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_with(x: Tensor, axis: int, places: Tensor, update: Any, reduction: str) -> Tensor:
    update = update if isinstance(update, Tensor) else torch.full(places.shape, update, dtype=x.dtype)
    return x.scatter_reduce(axis, places, update, "sum" if reduction == "add" else "prod")


@rewrites(aten.segment_reduce.default)
def segment_reduce(
    x: Tensor, reduction: str, lengths: Any, _: Any, offsets: Any, axis: int, unsafe: bool, initial: Any
) -> Tensor:
    ends = offsets[..., 1:] if lengths is None else lengths.cumsum(-1)
    starts = offsets[..., :-1] if lengths is None else ends - lengths
    axis, name = axis % x.dim(), {"max": "amax", "min": "amin", "mean": "sum"}.get(reduction, reduction)
    places = torch.arange(x.shape[axis])
    members = (starts[..., None] <= places) & (places < ends[..., None])
    members = members.reshape(*members.shape, *[1] * (x.dim() - axis - 1))
    spread = torch.where(members, x.unsqueeze(axis), _neutral(name, x.dtype))
    if initial is not None:
        spread = torch.cat([spread, torch.full_like(spread.narrow(axis + 1, 0, 1), initial)], axis + 1)
    result: Tensor = getattr(torch, name)(spread, axis + 1)
    if reduction != "mean":
        return result
    return result.div(members.sum(axis + 1).clamp(min=int(initial is not None)))


@rewrites(aten.nonzero_static.default)
def nonzero_static(x: Tensor, size: int, fill: int) -> Tensor:
    places = torch.stack(first_places(x != 0, size), 1)
    return torch.where(torch.arange(size)[:, None] < (x != 0).long().sum(), places, fill)


@rewrites(aten.put.default)
def put(x: Tensor, places: Tensor, update: Tensor, accumulate: bool) -> Tensor:
    return x.reshape(-1).index_put((places.reshape(-1),), update.reshape(-1), accumulate).reshape(x.shape)


@rewrites(aten.index_reduce.default)
def index_reduce(
    x: Tensor, axis: int, places: Tensor, update: Tensor, reduction: str, with_self: bool
) -> Tensor:
    places = places.long().reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim())).expand(update.shape)
    return x.scatter_reduce(axis, places, update, reduction, include_self=with_self)


@rewrites(aten.embedding_bag.default, aten.embedding_bag.padding_idx)
def embedding_bag(
    table: Tensor, ids: Tensor, offsets: Tensor, _: bool, mode: int, sparse: bool, weights: Tensor | None,
    with_last_offset: bool, padding_id: int | None = None,
) -> list[Tensor]:  # fmt: skip
    """What belongs to no bag goes to a spare one."""
    count = offsets.shape[0] - with_last_offset
    bags = (torch.arange(ids.shape[0])[:, None] >= offsets).sum(1) - 1
    bags = bags if padding_id is None else torch.where(ids == padding_id % len(table), count, bags)
    rows = torch.nn.functional.embedding(ids, table)
    rows = rows if weights is None else rows * weights[:, None]
    empty = torch.zeros(count + 1, table.shape[1], dtype=table.dtype)
    return [index_reduce(empty, 0, bags, rows, ("sum", "mean", "amax")[mode], False)[:count]]
