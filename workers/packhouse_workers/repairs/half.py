"""Runs a graph as fp16 would, with chosen operators left in fp32."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.nodes import evaluate
from packhouse_workers.tensors import Tensors

# Adding a score to it can't overflow, and it still swallows any score under 16, as fp32's lowest value does.
_MASK = 49152.0
_SMALLEST = 2.0**-24


def clamped(tensor: torch.Tensor) -> torch.Tensor | None:
    """The constant with its masks and epsilons brought into fp16's range, or None if it has none."""
    if not tensor.numel():
        return None
    if tensor.numel() == 1 and 0 < tensor.abs() < _SMALLEST:
        return tensor.sign() * _SMALLEST
    largest = torch.finfo(torch.float16).max
    if -largest <= tensor.min() and tensor.max() <= largest:
        return None
    too_large = (tensor.abs() > largest) & tensor.isfinite()
    return torch.where(too_large, tensor.sign() * _MASK, tensor) if too_large.any() else None


def _rounded(value: Any) -> Any:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.half().to(value.dtype) if is_float else value


class HalfRuntime:
    level: Level = "emulated"

    def __init__(self, graph: Graph, method: Method, clamps: bool, *, runs_once: bool = False) -> None:
        """With `runs_once`, no rounded copy of the weights is kept."""
        self.interface = Interface(methods=[method])
        self.in_fp32: Collection[Node] = ()
        # Called with each node, its arguments and its result.
        self.watcher: Callable[[Node, dict[Node, Any], Any], None] | None = None
        self._graph = graph
        self._clamps = clamps
        self._halves = (
            {} if runs_once else {node: self._constant(tensor) for node, tensor in graph.constants.items()}
        )
        self._last_user = {source: node for node in graph.fx.nodes for source in node.all_input_nodes}
        self.reset()

    def reset(self) -> None:
        self._state = dict(self._graph.state)

    def warnings(self) -> list[str]:
        return []

    def run(self, method: Method, features: Tensors) -> Tensors:
        graph = self._graph
        values: dict[Node, Any] = graph.constants | self._state
        values |= {
            node: features[port.feature.name]
            for node, port in zip(graph.inputs, method.inputs, strict=True)
            if port.feature
        }
        for node in graph.operations():
            if node in self.in_fp32:
                values[node] = evaluate(node, values)
            else:
                values[node] = self.in_half(node, values)
            if self.watcher:
                self.watcher(node, values, values[node])
            for source in node.all_input_nodes:
                if self._last_user[source] is node:
                    del values[source]
        self._state = {
            state: _rounded(values[update]) for state, update in zip(graph.state, graph.outputs, strict=False)
        }
        return {
            port.feature.name: values[node]
            for node, port in zip(graph.results, method.outputs, strict=True)
            if port.feature
        }

    def in_half(self, node: Node, values: dict[Node, Any]) -> Any:
        if not computes(node):
            return evaluate(node, values)

        def operand(argument: Any) -> Any:
            if isinstance(argument, float):
                return self._constant(torch.tensor(argument, dtype=torch.float64)).item()
            if not isinstance(argument, Node):
                return argument
            if argument in self._halves:
                return self._halves[argument]
            return (self._constant if argument in self._graph.constants else _rounded)(values[argument])

        args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), operand)
        return pytree.tree_map(_rounded, node.target(*args, **kwargs))  # type: ignore[operator]

    def _constant(self, tensor: torch.Tensor) -> Any:
        fitted = clamped(tensor) if self._clamps and tensor.is_floating_point() else None
        return _rounded(tensor if fitted is None else fitted)


def computes(node: Node) -> bool:
    """False for picking a result, for sizes, and for a cast between floats, which the lowering skips."""
    if node.target is torch.ops.aten._to_copy.default:
        return not (node.meta["val"].is_floating_point() and node.args[0].meta["val"].is_floating_point())  # type: ignore[union-attr]
    return isinstance(node.target, torch._ops.OpOverload) and not isinstance(
        node.meta["val"], torch.SymInt | int
    )
