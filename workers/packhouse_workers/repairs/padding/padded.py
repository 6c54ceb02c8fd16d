"""Each tensor's padded twin. Along an axis that varies, the real rows come first; the rest hold anything."""

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import TensorReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import SYMBOLIC, largest_size, value
from packhouse_workers.repairs.rewrites import Unsuited


def symbols_of(values: Any) -> set[sympy.Symbol]:
    """Those that stand for sizes which depend on the data."""
    leaves = pytree.tree_leaves(pytree.tree_map(value, values))
    sizes = (size for leaf in leaves for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf]))
    return {symbol for size in sizes if isinstance(size, SYMBOLIC) for symbol in free_unbacked_symbols(size)}


def varying_axes(tensor: Any) -> list[int]:
    return [axis for axis, size in enumerate(value(tensor).shape) if symbols_of(size)]


class Padded:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.counts: dict[sympy.Symbol, Node] = {}
        self.made: dict[Node, Any] = {}
        # New nodes go before this one.
        self.place = graph.output
        self._spans: dict[sympy.Symbol, Any] = {}
        self._filled: dict[tuple[Node, Any], Node] = {}

    def has(self, node: Node) -> bool:
        return node in self.made

    def insert(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.graph.insert(self.place, function, *arguments)

    def define(self, size: Any, most: Any, count: Node) -> None:
        """For a size that the node is the first to have."""
        if new := symbols_of(size) - self.counts.keys():
            if new != {size.node.expr}:
                raise Unsuited
            self.counts[size.node.expr] = count
            self._spans[size.node.expr] = ValueRanges(0, max(min(largest_size(most), largest_size(size)), 1))

    def bound(self, size: Any) -> Any:
        return int(bound_sympy(self._expression(size), self._spans).upper) if symbols_of(size) else size

    def count(self, size: Any) -> Any:
        if not symbols_of(size):
            return size
        expression = self._expression(size)
        if expression in self.counts:
            return self.counts[expression]
        symbols = sorted(expression.free_symbols, key=str)
        return self.insert(
            lambda *counts: sympy_interp(
                TensorReferenceAnalysis, dict(zip(symbols, counts, strict=True)), expression
            ),
            *map(self.counts.get, symbols),
        )

    def _expression(self, size: Any) -> Any:
        expression = value(size).node.expr
        if not expression.free_symbols <= self.counts.keys():
            raise Unsuited
        return expression

    def shape(self, node: Node) -> list[Any]:
        """With -1 for a flexible size."""
        sizes = map(self.bound, value(node).shape)
        return [size if isinstance(size, int) else -1 for size in sizes]

    def twin(self, argument: Any, size: Callable[[Any], Any] | None = None) -> Any:
        """A size among the arguments becomes its bound, unless `size` says otherwise."""

        def one(node: Node) -> Any:
            if not symbols_of(node):
                return node
            if isinstance(value(node), SYMBOLIC):
                return (size or self.bound)(node)
            if node not in self.made:
                raise Unsuited
            return self.made[node]

        return map_arg(argument, one)

    def filled(self, node: Node, fill: Any) -> Any:
        """Its twin, with a known value in the padding."""
        if not symbols_of(node):
            return node
        if (node, fill) not in self._filled:
            real = self.real(node)
            self._filled[node, fill] = self.insert(
                lambda x, real: torch.where(real, x, torch.full((), fill, dtype=x.dtype)),
                self.twin(node),
                real,
            )
        return self._filled[node, fill]

    def real(self, node: Node) -> Any:
        """A mask of the places that aren't padding, which broadcasts against the twin."""
        shape, axes = value(node).shape, varying_axes(node)

        def mask(*counts: Tensor) -> Tensor:
            parts = [
                (torch.arange(self.bound(shape[axis])) < count).reshape(-1, *[1] * (len(shape) - axis - 1))
                for axis, count in zip(axes, counts, strict=True)
            ]
            for part in parts[1:]:
                parts[0] = parts[0] & part
            return parts[0]

        return self.insert(mask, *(self.count(shape[axis]) for axis in axes))
