"""Runs a graph in PyTorch, one operator at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import evaluate
from packhouse_workers.ir.tensors import Tensors

# Called with each node, the values that are still needed, and its result.
Watcher = Callable[[Node, dict[Node, Any], Any], None]


class Interpreter:
    """It is a `Runtime`, so a graph is measured as a package is."""

    level: Level = "emulated"

    def __init__(self, graph: Graph, method: Method, watcher: Watcher | None = None) -> None:
        self.interface = Interface(methods=[method])
        self.watcher = watcher
        self._graph = graph
        self._last_user = {source: node for node in graph.fx.nodes for source in node.all_input_nodes}
        self.reset()

    def reset(self) -> None:
        self._state = dict(self._graph.state)

    def warnings(self) -> list[str]:
        return []

    def run(self, method: Method, features: Tensors) -> Tensors:
        results = self.run_in_order([features[port.feature.name] for port in method.inputs if port.feature])
        pairs = zip(method.outputs, results, strict=True)
        return {port.feature.name: result for port, result in pairs if port.feature}

    def run_in_order(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        graph = self._graph
        values: dict[Node, Any] = graph.constants | self._state | dict(zip(graph.inputs, inputs, strict=True))
        values |= {
            each: getattr(graph.module, str(each.target)) for each in graph.fx.find_nodes(op="get_attr")
        }
        for node in graph.operations():
            values[node] = self._compute(node, values)
            if self.watcher:
                self.watcher(node, values, values[node])
            for source in node.all_input_nodes:
                if self._last_user[source] is node:
                    del values[source]
        updates = zip(graph.state, graph.outputs, strict=False)
        self._state = {state: self._kept(values[update]) for state, update in updates}
        return [values[node] for node in graph.results]

    def _compute(self, node: Node, values: dict[Node, Any]) -> Any:
        return evaluate(node, values)

    def _kept(self, state: torch.Tensor) -> Any:
        return state
