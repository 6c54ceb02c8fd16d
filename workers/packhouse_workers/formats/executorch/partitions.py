"""Joins what XNNPACK takes into the fewest calls, in linear time. The stock search does neither."""

import operator
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import Partition


class FewestCalls(XnnpackPartitioner):  # type: ignore[misc]
    def generate_partitions(self, program: ExportedProgram) -> Any:
        # Each group of nodes must stay together. Its first node stands for it.
        leader = {node: group[0] for group in self.get_matched_nodes_from_configs(program) for node in group}
        for node in program.graph.find_nodes(op="call_function", target=operator.getitem):
            if node.args[0] in leader:
                leader[node] = leader[node.args[0]]
        try:
            turns = _turns_from_the_end(list(program.graph.nodes), leader)
        except CycleError:
            return super().generate_partitions(program)
        members = defaultdict(list)
        for node in program.graph.nodes:
            if node in leader:
                members[turns[leader[node]]].append(node)
        return [Partition(number, members[turn]) for number, turn in enumerate(sorted(members, reverse=True))]


def _turns_from_the_end(nodes: list[Node], leader: dict[Node, Node]) -> dict[Node, int]:
    """XNNPACK has the odd turns. All is done as late as it can be, so that no result waits in memory."""
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        own = leader.get(node, node)
        # Each call gets its own copy of a constant.
        others = () if node.op == "placeholder" else node.users
        users[own] |= {leader.get(user, user) for user in others} - {own}
    turns: dict[Node, int] = {}
    for node in TopologicalSorter(users).static_order():
        latest = max((turns[user] for user in users[node]), default=0)
        turns[node] = latest + (latest % 2 != (node in leader))
    return turns
