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
            factor = size if isinstance(size, int) else on_sizes(node, aten.sym_size.int, x, axis)
            count = on_sizes(node, operator.mul, count, factor)
        graph.substitute(node, count)


def on_sizes(node: Node, function: Any, *given: Any) -> Any:
    """Applies one of Python's operators, just before `node`."""
    if not any(isinstance(each, Node) for each in given):
        return function(*given)
    with node.graph.inserting_before(node):
        added: Node = node.graph.call_function(function, given)
    added.meta["val"] = function(*map(value, given))
    return added
