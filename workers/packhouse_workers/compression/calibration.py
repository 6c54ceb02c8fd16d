"""Runs a graph on the calibration samples, to see what flows through it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.capture.saved import SavedSample
from packhouse_workers.formats.package import call
from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.half import HalfRuntime


@dataclass(frozen=True)
class Calibration:
    graph: Graph
    method: Method
    samples: Sequence[SavedSample]

    def runtime(self, in_half: bool = False) -> HalfRuntime:
        runtime = HalfRuntime(self.graph, self.method, clamps=True)
        runtime.in_fp32 = () if in_half else set(self.graph.operations())
        return runtime

    def watch(self, nodes: Collection[Node], see: Callable[[Node, torch.Tensor, torch.Tensor], None]) -> None:
        """`see` gets each of the nodes, its first operand and its result, on every sample."""

        def watcher(node: Node, values: dict[Any, Any], result: Any) -> None:
            if node in nodes:
                see(node, values[node.args[0]], result)

        runtime = self.runtime()
        runtime.watcher = watcher
        for sample in self.samples if nodes else ():
            if sample.info.fresh:
                runtime.reset()
            call(runtime, self.method, sample.inputs)
