"""Spells a repaired graph as Apple's converter reads it, which is far quicker than tracing it again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_workers.formats.sizes import multiply_out_counts
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, is_static, same_size, signature, value

aten = torch.ops.aten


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


SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.linear.default: linear,
    aten.transpose.int: _transpose,
    aten.gather.default: _gather,
    aten.sum.dim_IntList: _sum,
    aten.scatter_add.default: _scatter_add,
    aten.squeeze.dim: lambda x, axis: (
        x.squeeze([axis]) if x.dim() and same_size(x.shape[axis], 1) else x.clone()
    ),
    # Its places are only zeros, so that operator is not in the dialect.
    aten.max_pool2d.default: lambda *given: aten.max_pool2d_with_indices(*given)[0],
}


def _promote(graph: Graph, node: Node) -> None:
    """The converter leaves integers as they are, where PyTorch computes in floats."""
    result = value(node)
    if isinstance(result, Tensor) and result.is_floating_point():
        for operand in node.all_input_nodes:
            if isinstance(value(operand), Tensor) and not value(operand).is_floating_point():
                node.replace_input_with(operand, graph.insert(node, Tensor.to, operand, result.dtype))


def respell(graph: Graph) -> None:
    multiply_out_counts(graph)
    for node in graph.operations():
        if torch.Tag.pointwise in getattr(node.target, "tags", ()) and node.target is not aten.where.self:
            _promote(graph, node)
        if node.target in SPELLINGS:
            key = (signature(node), "coreai") if is_static(node, node.all_input_nodes) else None
            traced = graph.trace(SPELLINGS[node.target], arguments(node), key)
            graph.substitute(node, graph.splice(*traced, node)[0])
    for node in graph.fx.find_nodes(op="call_function", target=aten.reshape.default):
        node.target = aten.view.default
    # It tells outputs apart by their nodes.
    copies = []
    for each in graph.outputs:
        with graph.fx.inserting_before(graph.output):
            copies.append(graph.fx.call_function(aten.clone.default, (each,)))
        copies[-1].meta["val"] = value(each)
    graph.outputs = copies
