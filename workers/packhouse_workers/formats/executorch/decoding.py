"""Respells a decoder's operators so that XNNPACK takes everything between two attentions in one call."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_workers.formats.executorch.lowering import allow_flexible
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, is_static, same_shape, same_size, value

aten = torch.ops.aten
_RESHAPES = (aten.reshape.default, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)


def suit_xnnpack(graph: Graph) -> None:
    for node in graph.operations():
        if node._erased or not isinstance(value(node), Tensor) or value(node).dtype != torch.float32:
            continue
        if _changes_nothing(node) and node not in graph.outputs:
            graph.substitute(node, node.all_input_nodes[0])
        elif node.target in _RESHAPES or _moves_only_ones(node):
            _name_sizes(graph, node)
        elif node.target is aten.mean.dim:
            _mean_as_product(graph, node)
        elif node.target is aten.slice.Tensor:
            x, axis, start, end, step = arguments(node)
            if step == 1 and is_static(value(x).shape[axis], start, end) and value(node).shape[axis]:
                allow_flexible(node)
    # Each layer reshapes the same rotations.
    known: dict[Any, Node] = {}
    for node in graph.fx.find_nodes(op="call_function", target=aten.reshape.default):
        if (
            node not in graph.outputs
            and (first := known.setdefault((node.args[0], str(node.args[1])), node)) is not node
        ):
            graph.substitute(node, first)
    graph.sweep()


def _changes_nothing(node: Node) -> bool:
    if node.target in (aten.expand.default, aten.cat.default, aten.slice.Tensor):
        return same_shape(value(node.all_input_nodes[0]), value(node))
    is_float = node.target is aten.mul.Tensor and getattr(value(node.args[0]), "dtype", None) == torch.float32
    return is_float and isinstance(node.args[1], float) and node.args[1] == 1


def _moves_only_ones(node: Node) -> bool:
    """XNNPACK drops such a transposition, and then gives its result the wrong shape."""
    order = list(range(value(node).dim()))
    if node.target is aten.transpose.int:
        _, first, second = arguments(node)
        order[first], order[second] = order[second], order[first]
    elif node.target is aten.permute.default:
        order = [order[axis] for axis in arguments(node)[1]]
    else:
        return False
    moved = [axis for axis in order if not same_size(value(node.args[0]).shape[axis], 1)]
    return moved == sorted(moved)


def _name_sizes(graph: Graph, node: Node) -> None:
    """XNNPACK infers one flexible size, but can't be told it."""
    shape = [size if isinstance(size, int) else -1 for size in value(node).shape]
    if shape.count(-1) > 1:
        return
    source = node.all_input_nodes[0]
    if source.target is aten.reshape.default:
        source = source.all_input_nodes[0]
    node.target, node.args = aten.reshape.default, (source, shape)


def _mean_as_product(graph: Graph, node: Node) -> None:
    """XNNPACK has a mean only for pictures. A norm's epsilon becomes the product's bias."""
    x, axes, keeps, _ = arguments(node)
    width = value(x).shape[-1]
    if not keeps or list(axes) not in ([-1], [value(x).dim() - 1]) or not is_static(width):
        return
    last, epsilon, (user, *others) = node, 0.0, node.users
    if user.target is aten.add.Tensor and isinstance(user.args[1], float) and not others and not user.kwargs:
        last, epsilon = user, user.args[1]
    weight = graph.add_constant(node.name, torch.full((1, width), 1 / width))
    bias = graph.add_constant(node.name, torch.tensor([epsilon]))
    graph.substitute(last, add_call(graph, last, aten.linear.default, x, weight, bias))
