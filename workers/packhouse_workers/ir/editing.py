"""Adds single calls to a graph. Unlike `Graph.insert`, it decomposes nothing and takes no trace."""

from typing import Any

from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node, map_arg

from packhouse_workers.ir.annotations import inherited
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value


def add_call(graph: Graph, before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    with graph.fx.inserting_before(before):
        node: Node = graph.fx.call_function(target, args, kwargs)
    given, named = map_arg((args, kwargs), value)
    with graph.fake_mode, enable_python_dispatcher():
        result = target(*given, **named)
    node.meta = {"val": graph.blank(result.shape, result.dtype), **inherited(before)}
    return node
