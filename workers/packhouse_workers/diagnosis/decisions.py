"""Finds where a float decides something discrete. One rounding there changes the result by a whole step."""

import torch
from torch.fx import Node

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import computes, overloads, tensors_in, tensors_of, value

aten = torch.ops.aten
_STEPS = overloads(aten.floor, aten.ceil, aten.round, aten.div.Tensor_mode, aten.div.Scalar_mode)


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
