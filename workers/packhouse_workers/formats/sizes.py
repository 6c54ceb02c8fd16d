"""Computes flexible sizes with only the operators that converters have."""

import operator
from typing import Any

import torch
from torch.fx import Node

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value

aten = torch.ops.aten


def multiply_out_counts(graph: Graph) -> None:
    """A tensor's count of elements becomes the product of its sizes."""
    for node in graph.fx.find_nodes(op="call_function", target=aten.sym_numel.default):
        (x,) = node.args
        count: Any = 1
        for axis, size in enumerate(value(x).shape):
            factor = size if isinstance(size, int) else _before(node, size, aten.sym_size.int, x, axis)
            is_known = isinstance(count, int) and isinstance(factor, int)
            product = value(count) * size
            count = product if is_known else _before(node, product, operator.mul, count, factor)
        graph.substitute(node, count)


def _before(node: Node, result: Any, function: Any, *given: Any) -> Node:
    with node.graph.inserting_before(node):
        added: Node = node.graph.call_function(function, given)
    added.meta["val"] = result
    return added
