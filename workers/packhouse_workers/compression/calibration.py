"""Runs a graph on the calibration samples, to see what flows through it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.half import HalfInterpreter
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.verify.runtime import call


@dataclass(frozen=True)
class Calibration:
    graph: Graph
    method: Method
    samples: Sequence[SavedSample]

    def runtime(self, in_half: bool = False) -> Interpreter:
        return (
            HalfInterpreter(self.graph, self.method, clamps=True)
            if in_half
            else Interpreter(self.graph, self.method)
        )

    def watch(self, nodes: Collection[Node], see: Callable[[Node, torch.Tensor, torch.Tensor], None]) -> None:
        """`see` gets each of the nodes, its first operand and its result, on every sample."""

        def watcher(node: Node, values: dict[Any, Any], result: Any) -> None:
            if node in nodes:
                see(node, values[node.args[0]], result)

        if not nodes:
            return
        runtime = self.runtime()
        runtime.watcher = watcher
        for sample in self.samples:
            if sample.info.fresh:
                runtime.reset()
            call(runtime, self.method, sample.inputs)
