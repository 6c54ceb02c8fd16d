"""Keeps a number that the model reads with `.item()` in a tensor, where it only indexes or scales."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from packhouse_workers.ir.annotations import NEEDS_TENSOR
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import SYMBOLIC, arguments, value
from packhouse_workers.repairs.masks import pin_sizes
from packhouse_workers.repairs.rewrites import Unsuited

aten = torch.ops.aten
READS = (aten.item.default, aten._local_scalar_dense.default)
# What `math.sqrt` of a size is traced as.
SQUARE_ROOT = torch._sym_sqrt  # type: ignore[attr-defined]
_ON_TENSORS: dict[Any, Callable[..., Any]] = {
    torch.sym_float: lambda x: x.float(),
    torch.sym_max: lambda x, y: torch.where(x > y, x, y),
    torch.sym_min: lambda x, y: torch.where(x < y, x, y),
    torch.sym_not: torch.logical_not,
    torch.sym_ite: torch.where,
    torch.sym_sum: sum,
    SQUARE_ROOT: torch.sqrt,
}


def is_read(node: Any) -> bool:
    """A Python number that comes from a tensor's values, or that the target can compute only in a tensor."""
    if not isinstance(node, Node) or not isinstance(value(node), SYMBOLIC):
        return False
    return node.target in READS or NEEDS_TENSOR.of(node) or any(map(is_read, node.all_input_nodes))


def floor_remainders(graph: Graph) -> None:
    """`a % b` as `(a % b + b) % b`, which is the same in C and in Python."""
    for node in graph.fx.find_nodes(op="call_function", target=operator.mod):
        dividend, divisor = node.args
        if not statically_known_true(value(dividend) >= 0):
            with graph.fx.inserting_before(node):
                rest = graph.fx.node_copy(node)
                raised = graph.fx.call_function(operator.add, (rest, divisor))
            raised.meta["val"] = value(rest) + value(divisor)
            node.update_arg(0, raised)


def candidates(graph: Graph, node: Node) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    target: Any = node.target
    if target is aten.slice.Tensor:
        _pin_length(graph, node)
    if not isinstance(value(node), Tensor) or has_free_unbacked_symbols(value(node).shape):
        return
    try:
        given = map_arg(arguments(node), partial(_as_tensor, graph, node))
    except (TypeError, RuntimeError):  # Python's arithmetic has something that tensors lack.
        return
    if target in _RULES:
        yield "keep-in-tensors", partial(_RULES[target], value(node)), given
    elif torch.Tag.pointwise in target.tags:
        yield "keep-in-tensors", partial(_pointwise, target, value(node).dtype), given


def _pin_length(graph: Graph, node: Node) -> None:
    """In `x[at : at + 4]`, export can't tell that the slice stays inside the tensor."""
    x, axis, start, end, step = arguments(node)
    if not (is_read(start) and is_read(end)):
        return
    span = (value(end) - value(start)).node.expr
    if start.target in READS and end.target in READS and end.args[0].target is aten.add.Tensor:
        base, offset, factor = arguments(end.args[0])
        span = (
            sympy.Integer(offset) if base is start.args[0] and type(offset) is int and factor == 1 else span
        )
    if span.is_Integer and span > 0:
        shape = list(value(x).shape)
        shape[axis] = len(range(0, int(span), step))
        pin_sizes(graph, node, [graph.blank(shape, value(x).dtype)])


def _as_tensor(graph: Graph, user: Node, node: Node) -> Any:
    if not is_read(node):
        return node
    if node.target in READS:
        return graph.insert(user, lambda x: x.reshape(()), node.args[0])
    operands = map_arg(node.args, partial(_as_tensor, graph, user))
    if not any(map(is_read, node.all_input_nodes)):
        operands = (
            graph.insert(user, partial(torch.full, (), dtype=torch.float32), operands[0]),
            *operands[1:],
        )
    return graph.insert(user, _ON_TENSORS.get(node.target, node.target), *operands)  # type: ignore[arg-type]


def _pointwise(target: Any, dtype: torch.dtype, *given: Any) -> Any:
    named = [each.name for each in target._schema.arguments if each.kwarg_only]
    count = len(given) - len(named)
    function = getattr(torch, target._opname)
    return function(*given[:count], **dict(zip(named, given[count:], strict=True))).to(dtype)


def _places(x: Tensor, axis: int, start: Any, count: int, step: int = 1) -> Tensor:
    if not isinstance(start, Tensor):
        raise Unsuited
    return torch.where(start < 0, start + x.shape[axis], start) + torch.arange(count) * step


_RULES: dict[Any, Callable[..., Tensor]] = {
    aten.select.int: lambda _, x, axis, place: x.index_select(axis, _places(x, axis, place, 1)).squeeze(axis),
    aten.select_scatter.default: lambda _, x, update, axis, place: x.index_copy(
        axis, _places(x, axis, place, 1), update.unsqueeze(axis).to(x.dtype)
    ),
    aten.narrow.default: lambda _, x, axis, start, count: x.index_select(
        axis, _places(x, axis, start, count)
    ),
    aten.slice.Tensor: lambda result, x, axis, start, _, step: x.index_select(
        axis, _places(x, axis, start, result.shape[axis], step)
    ),
    aten.slice_scatter.default: lambda _, x, update, axis, start, end, step: x.index_copy(
        axis, _places(x, axis, start, update.shape[axis], step), update.to(x.dtype)
    ),
    aten.masked_fill.Scalar: lambda _, x, mask, fill: x.masked_fill(mask, fill),
    aten.scalar_tensor.default: lambda result, fill, *_: fill.to(result.dtype, copy=True),
    **dict.fromkeys(
        [aten.full.default, aten.full_like.default, aten.fill.Scalar],
        lambda result, _, fill, *rest: fill.to(result.dtype).expand(result.shape),
    ),
}
