"""Fixes the flexible sizes of a graph."""

from torch.fx import Node, map_arg

from packhouse_shared.readers.litert.signatures import Shapes
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import evaluate, value
from packhouse_workers.ir.program import to_program


def at_sizes(flexible: Graph, shapes: Shapes) -> Graph:
    """A copy that shares the weights. `shapes` are those of its first inputs."""
    graph = Graph(to_program(flexible))
    graph.ranges = {}
    for node, shape in zip(graph.inputs, shapes, strict=False):
        node.meta["val"] = graph.blank(shape, value(node).dtype)
    for node in graph.operations():
        with graph.fake_mode:
            node.meta["val"] = evaluate(node, {each: value(each) for each in node.all_input_nodes})
        node.meta.pop("tensor_meta", None)
        if isinstance(value(node), int | float):
            _inline(node)
    graph.sweep()
    return graph


def _inline(size: Node) -> None:
    for user in list(size.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda each: value(size) if each is size else each
        )
