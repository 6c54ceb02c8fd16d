"""Selection by a mask gives a shape that depends on values. Often the model doesn't need that shape."""

from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import SYMBOLIC, arguments, origin, overloads, tensors_in, value
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.rewrites import Unsuited

aten = torch.ops.aten
# Like pointwise operators, these treat each row alone, given that there is an axis besides the rows'.
_ON_ROWS = overloads(aten.linear, aten.layer_norm, aten.rms_norm, aten.embedding)
_ON_ELEMENTS = overloads(
    aten._to_copy, aten.to, aten.clone, aten.alias, aten.dropout, aten.gelu, aten.silu, aten.leaky_relu,
    aten.square, aten.rsub, aten.where.self,
)  # fmt: skip
_ALONG_AXIS = overloads(aten.softmax, aten.log_softmax, aten.unsqueeze, aten.select, aten.slice)
_REDUCTIONS = overloads(aten.sum, aten.mean, aten.amax, aten.amin, aten.max.default, aten.min.default)


def compute_unmasked(graph: Graph, ledger: Ledger) -> None:
    """`x[mask] = f(y[mask])` and `y[mask].mean()` are computed on every row, and the mask is applied last."""
    for node in graph.operations() if ledger.allows("unmask") else ():
        is_end = node.target is aten.index_put.default or node.target in _REDUCTIONS
        if not is_end or _is_masked(node) or not any(map(_is_masked, node.all_input_nodes)):
            continue
        rows = _AllRows(graph, node)
        try:
            result = rows.assigned() if node.target is aten.index_put.default else rows.reduced()
        except Unsuited:
            continue
        ledger.note("unmask", origin(node))
        graph.substitute(node, result)
    graph.sweep()


def _is_masked(node: Node) -> bool:
    return any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_in(node))


def _are_same(first: Any, second: Any) -> bool:
    """`x[x > 0] = f(x[x > 0])` computes its mask twice."""
    if not isinstance(first, Node) or not isinstance(second, Node):
        return bool(first == second)
    if first is second or first.op != "call_function" or first.target is not second.target:
        return first is second
    mine, theirs = (pytree.tree_leaves(arguments(node)) for node in (first, second))
    return len(mine) == len(theirs) and all(map(_are_same, mine, theirs))


class _AllRows:
    def __init__(self, graph: Graph, end: Node) -> None:
        self._graph, self._end = graph, end
        self._mask: Node | None = None
        self._made: dict[Node, Node] = {}

    def assigned(self) -> Any:
        x, indices, update, accumulate = arguments(self._end)
        mask = self._the_mask(indices)

        def assign(x: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
            own = x.flatten(0, mask.dim() - 1)
            if rows.dim() != own.dim():
                raise Unsuited
            rows = (own + rows if accumulate else rows).to(x.dtype)
            return torch.where(mask.reshape(-1, *[1] * (own.dim() - 1)), rows, own).reshape(x.shape)

        return self._graph.insert(self._end, assign, x, mask, self._dense(update))

    def reduced(self) -> Any:
        end: Any = self._end
        source, name, dtype = end.args[0], end.target._opname, value(end).dtype

        def reduce(rows: Tensor, mask: Tensor) -> Any:
            mask = mask.reshape(-1, *[1] * (rows.dim() - 1)).expand(rows.shape)
            if name in ("sum", "mean"):
                total = end.target(torch.where(mask, rows.to(dtype), 0), *end.args[1:])
                return total if name == "sum" else total / end.target(mask.to(dtype), *end.args[1:])
            never_wins = rows.min() if "max" in name else rows.max()
            if rows.is_floating_point():  # The rows left out may hold NaN.
                never_wins = torch.full((), -torch.inf if "max" in name else torch.inf, dtype=dtype)
            return end.target(torch.where(mask, rows, never_wins), *end.args[1:])

        return self._graph.insert(end, reduce, self._dense(source), self._mask)

    def _the_mask(self, indices: list[Any]) -> Node:
        if len(indices) != 1 or value(indices[0]).dtype != torch.bool:
            raise Unsuited
        self._mask = self._mask or indices[0]
        if not _are_same(self._mask, indices[0]):
            raise Unsuited
        return self._mask

    def _dense(self, node: Node) -> Node:
        if isinstance(value(node), SYMBOLIC) and has_free_unbacked_symbols(value(node)):
            raise Unsuited
        if _is_masked(node) and node not in self._made:
            self._made[node] = self._make(node)
        return self._made.get(node, node)

    def _make(self, node: Node) -> Any:
        target: Any = node.target
        if target is aten.index.Tensor and not _is_masked(x := arguments(node)[0]):
            rank = value(self._the_mask(arguments(node)[1])).dim()
            return self._graph.insert(self._end, lambda x: x.flatten(0, rank - 1), x)
        if not _treats_rows_alone(node):
            raise Unsuited
        given = map_arg((node.args, node.kwargs), self._dense)
        return self._graph.insert(self._end, lambda args, kwargs: target(*args, **kwargs), *given)


def _treats_rows_alone(node: Node) -> bool:
    result = value(node)
    if not isinstance(result, Tensor) or has_free_unbacked_symbols(result.shape[1:]):
        return False
    if node.target in _ALONG_AXIS:
        source, axis = arguments(node)[:2]
        return bool(axis % max(result.dim(), value(source).dim()))
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_pointwise or node.target in _ON_ELEMENTS or (node.target in _ON_ROWS and result.dim() > 1)


def resolve_constant_masks(graph: Graph, node: Node) -> bool:
    """Turns a mask that is known at build time into positions."""
    if node.target not in (aten.index.Tensor, aten.index_put.default):
        return False
    x, indices, *rest = arguments(node)
    masks = [each for each in indices if each in graph.constants and value(each).dtype == torch.bool]
    if not masks or (rest and value(rest[0]).dim() == 0 and len(indices) == 1):
        return False
    positions = []
    for index in indices:
        found = graph.constants[index].nonzero().unbind(1) if index in masks else ()
        positions += [graph.add_constant(index.name, each) for each in found] or [index]
    node.update_arg(1, positions)
    if not rest:
        with graph.fake_mode:
            result = aten.index(value(x), [value(each) for each in positions])
        pin_sizes(graph, node, [result])
    return True


def pin_sizes(graph: Graph, node: Node, results: list[Tensor]) -> None:
    """Tells the whole graph the sizes that the node's results turned out to have."""
    for declared, result in zip(tensors_in(node), results, strict=True):
        for size, known in zip(declared.shape, result.shape, strict=True):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and isinstance(known, int):
                size.node.shape_env._set_replacement(size.node.expr, sympy.Integer(known), "constant mask")
    _spread_known_sizes(graph)


def pin_number(graph: Graph, read: Node) -> None:
    """For an integer that Python reads from a constant."""
    number, known = value(read).node, int(graph.constants[read.all_input_nodes[0]])
    if number.expr.is_Symbol:
        number.shape_env._set_replacement(number.expr, sympy.Integer(known), "constant")
    read.meta["val"] = known
    _spread_known_sizes(graph)


def _spread_known_sizes(graph: Graph) -> None:
    def pinned(size: Any) -> Any:
        return int(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_Integer else size

    for each in graph.operations():
        each.args, each.kwargs = map_arg(
            (each.args, each.kwargs), lambda source: value(source) if type(value(source)) is int else source
        )
        each.meta["val"] = pytree.tree_map(
            lambda v: graph.blank([*map(pinned, v.shape)], v.dtype) if isinstance(v, Tensor) else pinned(v),
            value(each),
        )
