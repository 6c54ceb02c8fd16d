"""Spells a repaired graph in the forms that LiteRT's converter lowers to operators of its runtime."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value

aten = torch.ops.aten
_OTHER_FLOATS = (torch.float64, torch.float16, torch.bfloat16)


def _topk(x: Tensor, count: int, axis: int, largest: bool, _: bool) -> Any:
    """The converter's own lowering is a sort, which the runtime lacks."""
    keys = x if largest else -x if x.is_floating_point() else -1 - x
    found, places = torch.ops.tfl.topk_v2(keys.transpose(axis, -1), count)
    found = found if largest else -found if x.is_floating_point() else -1 - found
    return found.transpose(axis, -1), places.long().transpose(axis, -1)


def _scatter(x: Tensor, axis: int, places: Tensor, update: Tensor) -> Any:
    """The converter narrows int64 everywhere but inside a scatter."""
    if x.is_floating_point():
        return x.scatter(axis, places, update)
    return x.int().scatter(axis, places, update.int()).to(x.dtype)


def _scatter_add(x: Tensor, axis: int, places: Tensor, update: Tensor) -> Tensor:
    """The runtime can't load the converter's own form, so each slot sums the updates that name it."""
    axis %= x.dim()
    slots = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.dim() - axis))
    chosen = torch.where(places.unsqueeze(axis) == slots, update.unsqueeze(axis), 0)
    return (x + chosen.sum(axis + 1)).to(x.dtype)


_SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.topk.default: _topk,
    aten.scatter.src: _scatter,
    aten.scatter_add.default: _scatter_add,
}


def respell(graph: Graph) -> None:
    _keep_to_fp32(graph)
    for node in graph.operations():
        if node.target in _SPELLINGS:
            graph.substitute(node, graph.insert(node, _SPELLINGS[node.target], *arguments(node)))


def _keep_to_fp32(graph: Graph) -> None:
    """Few of the runtime's kernels take any other float."""

    def narrowed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf.dtype in _OTHER_FLOATS:
            return graph.blank(leaf.shape, torch.float32)
        return torch.float32 if isinstance(leaf, torch.dtype) and leaf in _OTHER_FLOATS else leaf

    for node in graph.fx.nodes:
        node.args, node.kwargs = pytree.tree_map(narrowed, (node.args, node.kwargs))
        node.meta["val"] = pytree.tree_map(narrowed, value(node))
        node.meta.pop("tensor_meta", None)
    for node, tensor in graph.constants.items():
        graph.constants[node] = tensor.to(value(node).dtype)
