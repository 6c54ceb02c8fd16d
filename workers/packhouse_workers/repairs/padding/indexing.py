"""Choosing, reading and writing rows. Padding reads row 0, and writes to a spare row that is then cut off."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_workers.ir.nodes import arguments, tensors_in, value
from packhouse_workers.ir.selection import is_mask
from packhouse_workers.repairs.padding.padded import Padded, symbols_of, varying_axes
from packhouse_workers.repairs.rewrites import Unsuited
from packhouse_workers.repairs.rewrites.indexing import first_places

aten = torch.ops.aten


def _chosen(padded: Padded, mask: Node, size: Any) -> Any:
    known = padded.insert(lambda x: x if x.dtype == torch.bool else x != 0, padded.filled(mask, 0))
    padded.define(size, value(known).numel(), padded.insert(lambda x: x.long().sum(), known))
    return padded.insert(first_places, known, padded.bound(size))


def nonzero(padded: Padded, node: Node) -> Any:
    places = _chosen(padded, arguments(node)[0], tensors_in(node)[0].shape[0])
    return padded.insert(torch.stack, places, 1) if isinstance(value(node), Tensor) else places


def masked_select(padded: Padded, node: Node) -> Any:
    x, mask = arguments(node)
    x, mask = padded.insert(torch.broadcast_tensors, padded.twin(x), padded.filled(mask, 0))
    return padded.insert(aten.index, x, _chosen(padded, mask, value(node).shape[0]))


def unique(padded: Padded, node: Node) -> Any:
    source = arguments(node)[0]
    if symbols_of(source) or (
        node.target is aten.unique_consecutive.default and arguments(node)[3] is not None
    ):
        raise Unsuited
    is_sorted = node.target is aten._unique2.default
    x = padded.insert(lambda x: x.reshape(-1).sort().values if is_sorted else x.reshape(-1), source)
    is_new = padded.insert(lambda x: torch.cat([torch.ones(1, dtype=torch.bool), x[1:] != x[:-1]]), x)

    def results(source: Tensor, x: Tensor, is_new: Tensor, places: Tensor) -> list[Tensor]:
        groups = is_new.long().cumsum(0) - 1
        inverse = ((source[..., None] > x) & is_new).sum(-1) if is_sorted else groups.reshape(source.shape)
        return [x[places], inverse, torch.zeros_like(places).scatter_add(0, groups, torch.ones_like(groups))]

    return padded.insert(results, source, x, is_new, *_chosen(padded, is_new, value(node)[0].shape[0]))


def _positions(padded: Padded, x: Node, indices: list[Any], size: Any) -> list[Any]:
    """`size` is the number of elements that a mask chooses."""
    positions: list[Any] = []
    for index in indices:
        if is_mask(index):
            if size is None:
                raise Unsuited
            positions += _chosen(padded, index, size)
        elif index is not None and len(positions) in varying_axes(x):
            count = padded.count(value(x).shape[len(positions)])
            wrapped = lambda index, count: torch.where(index < 0, index + count, index).clamp(min=0)  # noqa: E731
            positions.append(padded.insert(wrapped, padded.filled(index, 0), count))
        else:
            positions.append(index and padded.filled(index, 0))
    return positions


def _size_of_choice(indices: list[Any], picked: Tensor) -> Any:
    given = [axis for axis, index in enumerate(indices) if index is not None]
    return picked.shape[given[0]] if len(given) == 1 and given[0] < picked.dim() else None


def index(padded: Padded, node: Node) -> Any:
    x, indices = arguments(node)
    size = _size_of_choice(indices, value(node))
    if size is None and len(new := symbols_of(node) - padded.counts.keys()) == 1:
        size = next(each for each in value(node).shape if symbols_of(each) == new)
    return padded.insert(aten.index, padded.twin(x), _positions(padded, x, indices, size))


def _with_spare_row(x: Tensor, axis: int) -> Tensor:
    return torch.cat([x, x.narrow(axis, 0, 1)], axis)


def index_put(padded: Padded, node: Node) -> Any:
    x, indices, update, accumulate = arguments(node)
    if any(map(is_mask, indices)) and not symbols_of(update):
        masks = [each and padded.filled(each, 0) for each in indices]
        if symbols_of([each for each in indices if not is_mask(each)]):
            raise Unsuited
        return padded.insert(aten.index_put, padded.twin(x), masks, update, accumulate)
    sizes = [value(update).shape[axis] for axis in varying_axes(update)]
    positions = _positions(padded, x, indices, sizes[0] if len(sizes) == 1 else None)
    if any(map(is_mask, indices)):
        real = padded.insert(
            lambda count: torch.arange(padded.bound(sizes[0])) < count, padded.count(sizes[0])
        )
    elif varying := [each for each in indices if symbols_of(each)]:
        real = padded.real(varying[0])
    else:
        return padded.insert(aten.index_put, padded.twin(x), positions, padded.twin(update), accumulate)
    axis = next(axis for axis, each in enumerate(positions) if each is not None)

    def put(x: Tensor, positions: list[Any], real: Tensor, update: Tensor) -> Any:
        size, first = x.shape[axis], positions[axis]
        positions[axis] = torch.where(real, torch.where(first < 0, first + size, first), size)
        return aten.index_put(_with_spare_row(x, axis), positions, update, accumulate).narrow(axis, 0, size)

    return padded.insert(put, padded.twin(x), positions, real, padded.twin(update))


def scatter(padded: Padded, node: Node) -> Any:
    """Any operator that takes a tensor, an axis and the places to write to."""
    target: Any = node.target
    x, axis, places, *rest = node.args

    def write(x: Tensor, places: Tensor, real: Any, rest: list[Any]) -> Any:
        size = x.shape[axis]  # type: ignore[index]
        places = torch.where(real, places, size)
        return target(_with_spare_row(x, axis), axis, places, *rest, **node.kwargs).narrow(axis, 0, size)  # type: ignore[arg-type]

    if not symbols_of(places):
        return padded.insert(lambda args: target(*args, **node.kwargs), padded.twin(node.args))
    return padded.insert(write, *padded.twin((x, places)), padded.real(places), padded.twin(rest))  # type: ignore[arg-type]


def gather(padded: Padded, node: Node) -> Any:
    """The places are the first tensor of integers after the table."""
    target: Any = node.target
    table, *rest = node.args
    rest = [padded.filled(each, 0) if isinstance(each, Node) else each for each in rest]
    return padded.insert(lambda args: target(*args, **node.kwargs), [padded.twin(table), *rest])
