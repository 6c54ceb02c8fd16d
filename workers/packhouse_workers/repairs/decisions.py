"""Finds where a float decides something discrete. One rounding there changes the result by a whole step."""

import math

import torch
from torch.fx import Node

from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.half import computes
from packhouse_workers.repairs.nodes import overloads, tensors_in, tensors_of, value

aten = torch.ops.aten
_STEPS = overloads(aten.floor, aten.ceil, aten.round, aten.div.Tensor_mode, aten.div.Scalar_mode)
_PRODUCTS = overloads(aten.linear, aten.convolution, aten.matmul, aten.mm, aten.bmm)


def leading_to_decisions(graph: Graph) -> list[Node]:
    """The operators on floats that decide, and all those on the way to them."""
    found: dict[Node, None] = {}
    for node in reversed(graph.operations()):
        if _decides(node) or (
            any(user in found for user in node.users) and not isinstance(value(node), torch.SymInt)
        ):
            found[node] = None
    return [
        node
        for node in reversed(found)
        if computes(node) and any(t.is_floating_point() for t in tensors_of(node))
    ]


def _decides(node: Node) -> bool:
    if not any(tensor.is_floating_point() for tensor in tensors_in(node.all_input_nodes)):
        return False
    result = value(node)
    if node.target in _STEPS:
        return True
    if not isinstance(result, torch.Tensor) or result.is_floating_point():
        return False
    # Choosing between two formulas, as most activations do, is nearly always continuous.
    return any(user.target is not aten.where.self for user in node.users)


def work(nodes: list[Node]) -> int:
    """About how many multiplications they take, at the sizes they were captured with."""

    def size(shape: torch.Size) -> int:
        return math.prod(each if isinstance(each, int) else each.node.hint or 1 for each in shape)

    total = 0
    for node in nodes:
        depth = 1
        if node.target in _PRODUCTS:
            is_convolution = node.target is aten.convolution.default
            depth = size(value(node.args[1]).shape[1:] if is_convolution else value(node.args[0]).shape[-1:])
        total += depth * sum(size(tensor.shape) for tensor in tensors_in(node))
    return total
