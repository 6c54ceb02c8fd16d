"""Spells a repaired graph as Apple's converter reads it, which is far quicker than tracing it again."""

from collections.abc import Callable
from operator import add, sub
from typing import Any

import numpy as np
import torch
from coreai._compiler.dialects import coreai
from coreai_torch._aten_to_core import _aten_to_core_resolver
from torch import Tensor
from torch.fx import Node

from packhouse_workers.formats.integers import promote_to_floats, wrap_narrow_integers
from packhouse_workers.formats.sizes import multiply_out_counts, on_sizes
from packhouse_workers.formats.tracing import insert_alike
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, overloads, same_size, value

aten = torch.ops.aten
_RESHAPING = overloads(aten.reshape, aten.expand, aten.permute, aten.repeat, aten.squeeze)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = torch.mm(x.reshape(-1, x.shape[-1]), weight.permute(1, 0)).reshape(*x.shape[:-1], weight.shape[0])
    return y if bias is None else y + bias


def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return x.permute(order)


def _scatter_add(x: Tensor, axis: int, places: Tensor, update: Tensor) -> Any:
    return aten.scatter.reduce(x, axis, places, update, reduce="add")


def _gather(x: Tensor, axis: int, places: Tensor, _: bool) -> Tensor:
    """The converter wants the other axes to be as long as those of `places`."""
    for other in set(range(x.dim())) - {axis % x.dim()}:
        if not same_size(x.shape[other], places.shape[other]):
            x = x.narrow(other, 0, places.shape[other])
    return x.gather(axis, places)


def _sum(x: Tensor, axes: list[int] | None, keep: bool, dtype: torch.dtype | None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    return x.sum(axes or list(range(x.dim())), keep) if x.dim() else x.clone()


def _topk(x: Tensor, count: Any, axis: int, *options: bool) -> Any:
    if isinstance(count, int):
        return x.topk(count, axis, *options)
    return [each.narrow(axis, 0, count) for each in x.topk(x.shape[axis], axis, *options)]


def _squeeze(x: Tensor, axes: list[int]) -> Tensor:
    ones = [axis for axis in axes if x.dim() and same_size(x.shape[axis], 1)]
    return x.squeeze(ones) if ones else x.clone()


def _full(shape: Any, fill: Any, dtype: torch.dtype) -> Tensor:
    """Its own takes no flexible size as the value."""
    return torch.scalar_tensor(fill, dtype=dtype).reshape([1] * len(shape)).expand(shape)


SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.linear.default: linear,
    aten.transpose.int: _transpose,
    aten.gather.default: _gather,
    aten.sum.dim_IntList: _sum,
    aten.scatter_add.default: _scatter_add,
    aten.topk.default: _topk,
    # Its own goes through floats.
    aten.bitwise_not.default: lambda x: x.logical_not() if x.dtype == torch.bool else x * -1 - 1,
    aten.index_select.default: lambda x, axis, places: x.index_select(axis, places.flatten()),
    aten.squeeze.dim: lambda x, axis: _squeeze(x, [axis]),
    aten.squeeze.dims: _squeeze,
    # Its places are only zeros, so that operator is not in the dialect.
    aten.max_pool2d.default: lambda *given: aten.max_pool2d_with_indices(*given)[0],
}

# It leaves `int()` of a size as a float, which no slice or shape takes.
_truncate = _aten_to_core_resolver["trunc"]
_aten_to_core_resolver["trunc"] = lambda *given: coreai.cast(_truncate(*given), np.int32)


def _without_axes(x: Tensor) -> Tensor:
    """An empty list of sizes or axes crashes it."""
    return x.squeeze(list(range(x.dim()))) if x.dim() else x.clone()


def respell(graph: Graph) -> None:
    multiply_out_counts(graph)
    promote_to_floats(graph)
    for node in graph.operations():
        if node.target in SPELLINGS:
            graph.substitute(node, insert_alike(graph, node, SPELLINGS[node.target], *arguments(node)))
        elif node.target is aten.full.default and isinstance(node.args[1], Node):
            graph.substitute(node, graph.insert(node, _full, *node.args[:2], value(node).dtype))
    wrap_narrow_integers(graph)
    for node in graph.operations():
        if node.target in _RESHAPING and not value(node).dim():
            graph.substitute(node, graph.insert(node, _without_axes, node.args[0]))
        elif node.target is aten.reshape.default:
            node.target = aten.view.default
        elif node.target is torch.sym_max:
            both, least = (on_sizes(node, each, *node.args) for each in (add, torch.sym_min))
            graph.substitute(node, on_sizes(node, sub, both, least))
        elif node.target is aten.topk.default and not isinstance(node.args[1], int):
            # It sorts and then slices, up to an end that must be a number.
            node.update_arg(1, torch.iinfo(torch.int32).max)
    # It tells outputs apart by their nodes.
    copies = []
    for each in graph.outputs:
        with graph.fx.inserting_before(graph.output):
            copies.append(graph.fx.call_function(aten.clone.default, (each,)))
        copies[-1].meta["val"] = value(each)
    graph.outputs = copies
