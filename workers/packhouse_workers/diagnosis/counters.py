"""Finds state that counts or sums. fp16 stops counting at 2,048, long after any sample has ended."""

import torch
from torch.fx import Node

from packhouse_workers.ir.annotations import WEIGHT_NAME
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import ancestors, computes, overloads, tensors_in, tensors_of, value

aten = torch.ops.aten
_SUMS = overloads(aten.add, aten.sub, aten.where)
_STEPS = overloads(aten._to_copy, aten.reshape, aten.expand, aten.squeeze, aten.unsqueeze)
# Larger state holds activations, and in fp32 would take their layers off the Neural Engine.
_LARGEST = 4096


def running_sums(graph: Graph) -> dict[Node, set[Node]]:
    """Each float state that is added to, with the operators on the way to its next value."""
    found = {}
    for (state, initial), update in zip(graph.state.items(), graph.outputs, strict=False):
        if initial.dtype in (torch.float32, torch.float64) and initial.numel() <= _LARGEST:
            chain = {state}
            for node in graph.operations():
                is_step = _is_elementwise(node) and _follows_from(node, chain, graph)
                if is_step or (node.target in _SUMS and not chain.isdisjoint(node.all_input_nodes)):
                    chain.add(node)
            if update in chain:
                found[state] = chain & ancestors([update]) - {state}
    return found


def around_counters(graph: Graph) -> list[Node]:
    """The operators on floats that update such state or an integer one, or take its value."""
    sums = running_sums(graph)
    chosen = set().union(*sums.values())
    counts = {*sums, *chosen}
    counts |= {node for node, each in graph.state.items() if each.dtype in (torch.int32, torch.int64)}
    for node in graph.operations():
        if _follows_from(node, counts, graph):
            chosen.add(node)
            if all(tensor.dtype != torch.bool for tensor in tensors_in(node)):
                counts.add(node)
        elif _is_elementwise(node) and not counts.isdisjoint(node.all_input_nodes):
            chosen.add(node)
    return [
        node
        for node in graph.operations()
        if node in chosen and computes(node) and any(each.is_floating_point() for each in tensors_of(node))
    ]


def _is_elementwise(node: Node) -> bool:
    return node.target in _STEPS or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _follows_from(node: Node, known: set[Node], graph: Graph) -> bool:
    """From those, sizes and constants other than weights."""
    others = [each for each in node.all_input_nodes if each not in known]
    return len(others) < len(node.all_input_nodes) and all(
        not isinstance(value(each), torch.Tensor) or (each in graph.constants and not WEIGHT_NAME.of(each))
        for each in others
    )
