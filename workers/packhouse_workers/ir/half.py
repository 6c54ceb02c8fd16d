"""Runs a graph as fp16 would, with chosen operators left in fp32."""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from packhouse_shared.interface import Method
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.nodes import computes, evaluate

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


class HalfInterpreter(Interpreter):
    def __init__(self, graph: Graph, method: Method, clamps: bool, *, runs_once: bool = False) -> None:
        """With `runs_once`, no rounded copy of the weights is kept."""
        super().__init__(graph, method)
        self.in_fp32: Collection[Node] = ()
        self._clamps = clamps
        self._halves = (
            {} if runs_once else {node: self._constant(tensor) for node, tensor in graph.constants.items()}
        )

    def _compute(self, node: Node, values: dict[Node, Any]) -> Any:
        return evaluate(node, values) if node in self.in_fp32 else self.in_half(node, values)

    def _kept(self, state: torch.Tensor) -> Any:
        return _rounded(state)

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
