"""How each kind of operator runs on padded tensors, so that the padding never reaches a real row."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_workers.ir.nodes import SYMBOLIC, arguments, overloads, same_size, value
from packhouse_workers.repairs.padding import indexing
from packhouse_workers.repairs.padding.padded import Padded, symbols_of, varying_axes
from packhouse_workers.repairs.rewrites import Unsuited
from packhouse_workers.repairs.rewrites.indexing import first_places
from packhouse_workers.repairs.scalars import READS

aten = torch.ops.aten
# These treat every element alone, or only move whole axes.
_FREE = overloads(
    aten._to_copy, aten.to, aten.type_as, aten.clone, aten.alias, aten.detach, aten.contiguous, aten.dropout,
    aten.copy, aten.gelu, aten.silu, aten.leaky_relu, aten.hardswish, aten.square, aten.rsub, aten.where,
    aten.floor_divide, aten.clip, aten.__and__, aten.__or__, aten.masked_fill, aten.fill,
    aten.permute, aten.transpose, aten.t, aten.numpy_T, aten.mT, aten.movedim, aten.unsqueeze, aten.stack,
    aten.expand, aten.expand_as, aten.broadcast_tensors, aten.zeros, aten.ones, aten.empty, aten.zeros_like,
    aten.ones_like, aten.empty_like, aten.new_zeros, aten.new_ones, aten.new_empty, aten.arange.default,
)  # fmt: skip
_ON_LAST_AXIS = overloads(aten.linear, aten.layer_norm, aten.rms_norm, aten.one_hot)
_ON_BATCHES = overloads(
    aten.conv1d, aten.conv2d, aten.conv_transpose2d, aten.convolution, aten.max_pool2d, aten.avg_pool2d,
    aten.adaptive_avg_pool2d, aten._native_batch_norm_legit_no_training, aten.group_norm, aten.grid_sampler,
    aten.upsample_nearest2d, aten.upsample_bilinear2d, aten.prelu,
)  # fmt: skip
# What to put in the padding before working along an axis that varies.
_LOW, _HIGH = -math.inf, math.inf
_NEUTRAL = {
    **dict.fromkeys(("sum", "nansum", "cumsum", "any", "count_nonzero"), 0),
    **dict.fromkeys(("prod", "cumprod", "all"), 1),
    **dict.fromkeys(("amax", "max", "argmax", "softmax", "_softmax", "log_softmax", "logsumexp"), _LOW),
    **dict.fromkeys(("amin", "min", "argmin"), _HIGH),
}


def padded_result(padded: Padded, node: Node) -> Any:
    target: Any = node.target
    padded.place = node
    if target is aten.sym_size.int and not symbols_of(node):
        with padded.graph.fx.inserting_before(node):
            return padded.graph.fx.node_copy(node, padded.twin)
    if isinstance(value(node), SYMBOLIC):
        if target in READS:
            raise Unsuited
        return node
    if target is operator.getitem:
        return padded.twin(node.args[0])[node.args[1]]
    if target in _RULES:
        return _RULES[target](padded, node)
    if not isinstance(target, torch._ops.OpOverload):
        raise Unsuited
    if torch.Tag.pointwise in target.tags:
        return _pointwise(padded, node)
    if target in _FREE:
        return _as_it_is(padded, node)
    if target in _ON_LAST_AXIS or target in _ON_BATCHES:
        x, *others = node.all_input_nodes
        last = len(node.args[1]) if "norm" in target._opname and target in _ON_LAST_AXIS else 1  # type: ignore[arg-type]
        free = 1 if target in _ON_BATCHES else value(x).dim() - last * (target._opname != "one_hot")
        if any(axis >= free for axis in varying_axes(x)) or (target in _ON_LAST_AXIS and symbols_of(others)):
            raise Unsuited
        return _as_it_is(padded, node)
    return _along_axes(padded, node)


def _as_it_is(padded: Padded, node: Node, first: Any = None) -> Any:
    target: Any = node.target
    args, kwargs = padded.twin((node.args, node.kwargs))
    args = args if first is None else (first, *args[1:])
    return padded.insert(lambda args, kwargs: target(*args, **kwargs), args, kwargs)


def _pointwise(padded: Padded, node: Node) -> Any:
    """A size that it takes is a number to compute with."""
    if not any(isinstance(value(each), SYMBOLIC) and symbols_of(each) for each in node.all_input_nodes):
        return _as_it_is(padded, node)
    function, dtype = getattr(torch, node.target._opname), value(node).dtype  # type: ignore[union-attr]
    given = padded.twin((node.args, node.kwargs), padded.count)
    return padded.insert(lambda args, kwargs: function(*args, **kwargs).to(dtype), *given)


def _named(node: Node) -> dict[str, Any]:
    names = (each.name for each in node.target._schema.arguments)  # type: ignore[union-attr]
    return dict(zip(names, arguments(node), strict=True))


def _along_axes(padded: Padded, node: Node) -> Any:
    named, name = _named(node), node.target._opname  # type: ignore[union-attr]
    x, axes = node.args[0], named.get("dim", named.get("dims"))
    if not isinstance(value(x), Tensor) or (axes is None and name not in (*_NEUTRAL, "mean")):
        raise Unsuited
    assert isinstance(x, Node)
    rank = value(x).dim()
    axes = [axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank))]
    if not symbols_of([each for each in node.all_input_nodes if each is not x]):
        if set(axes).isdisjoint(varying_axes(x)):
            return _as_it_is(padded, node)
        if name == "mean":
            count, keeps = math.prod(value(x).shape[axis] for axis in axes), named.get("keepdim", False)
            return padded.insert(
                lambda x, count: x.sum(axes, keeps) / count, padded.filled(x, 0), padded.count(count)
            )
    if name in ("sort", "argsort", "topk"):
        fill = _LOW if named.get("descending") or named.get("largest") else _HIGH
    elif name in _NEUTRAL:
        fill = _NEUTRAL[name]
    else:
        raise Unsuited
    if math.isinf(fill) and not value(x).is_floating_point():
        # Some formats hold integers in 32 bits.
        limits = torch.iinfo(torch.int32 if value(x).dtype == torch.int64 else value(x).dtype)
        fill = limits.min if fill < 0 else limits.max
    return _as_it_is(padded, node, padded.filled(x, fill))


def _reshape(padded: Padded, node: Node) -> Any:
    """The real rows stay first where each axis that varies has as many elements before it as it had."""

    def before(tensor: Any) -> list[Any]:
        shape = value(tensor).shape
        return [math.prod(map(padded.bound, shape[:axis])) for axis in varying_axes(tensor)]

    old, new = before(node.args[0]), before(node)
    if len(old) != len(new) or not all(map(same_size, old, new)):
        raise Unsuited
    return padded.insert(torch.reshape, padded.twin(node.args[0]), padded.shape(node))


def _slice(padded: Padded, node: Node) -> Any:
    x, axis, start, end, step = arguments(node)
    size, length = value(node).shape[axis], value(x).shape[axis]
    if not symbols_of([length, start, end]):
        return _as_it_is(padded, node)
    if start not in (None, 0) or step != 1 or (isinstance(end, int) and end < 0):
        raise Unsuited
    if symbols_of(size) - padded.counts.keys():
        limit = 2**31 - 1 if end is None or (isinstance(end, int) and end >= 2**31) else padded.count(end)
        count = padded.insert(
            lambda *both: torch.minimum(*map(torch.as_tensor, both)), padded.count(length), limit
        )
        padded.define(size, min(padded.bound(length), padded.bound(end or 2**31)), count)
    return padded.insert(aten.slice, padded.twin(x), axis, 0, padded.bound(size))


def _select(padded: Padded, node: Node) -> Any:
    x, axis, place = arguments(node)
    if symbols_of(place):
        raise Unsuited
    if axis % value(x).dim() not in varying_axes(x) or place >= 0:
        return _as_it_is(padded, node)
    return padded.insert(
        lambda x, count: x.index_select(axis, (count + place).clamp(min=0).reshape(1)).squeeze(axis),
        padded.twin(x),
        padded.count(value(x).shape[axis]),
    )


def _cat(padded: Padded, node: Node) -> Any:
    parts, axis = arguments(node)
    sizes = [value(part).shape[axis] for part in parts]
    if not symbols_of(sizes[:-1]):
        return _as_it_is(padded, node)

    def join(parts: list[Tensor], counts: list[Any]) -> Tensor:
        real = torch.cat([torch.arange(x.shape[axis]) < n for x, n in zip(parts, counts, strict=True)])
        return torch.cat(parts, axis).index_select(axis, first_places(real, length)[0])

    length = padded.bound(value(node).shape[axis])
    return padded.insert(join, padded.twin(parts), [padded.count(size) for size in sizes])


def _split(padded: Padded, node: Node) -> Any:
    """By counts that were read from a tensor, as where sorted tokens go to their experts."""
    x, sizes, axis = arguments(node)
    if not symbols_of(sizes):
        return _along_axes(padded, node)
    if symbols_of(x):
        raise Unsuited
    for size in sizes:
        if isinstance(size, Node) and size.target in READS:
            padded.define(value(size), value(x).shape[axis], padded.insert(torch.squeeze, size.args[0]))
    bounds = [padded.bound(size) for size in sizes]

    def pieces(x: Tensor, counts: list[Any]) -> list[Tensor]:
        starts = itertools.accumulate(counts[:-1], initial=0)
        return [
            x.index_select(axis, (torch.arange(bound) + start).clamp(max=x.shape[axis] - 1))
            for start, bound in zip(starts, bounds, strict=True)
        ]

    return padded.insert(pieces, x, [padded.count(size) for size in sizes])


def _masked_scatter(padded: Padded, node: Node) -> Any:
    """It takes its source's elements in order, and so never reaches the padding."""
    x, mask, source = arguments(node)
    if symbols_of([x, mask]) or varying_axes(source) != [0]:
        raise Unsuited
    return _as_it_is(padded, node)


def _product(padded: Padded, node: Node) -> Any:
    left, right = arguments(node)
    if not symbols_of(value(left).shape[-1]):
        return _as_it_is(padded, node)
    return padded.insert(torch.matmul, padded.filled(left, 0), padded.filled(right, 0))


def _einsum(padded: Padded, node: Node) -> Any:
    equation, operands, *_ = arguments(node)
    return padded.insert(torch.einsum, equation, [padded.filled(each, 0) for each in operands])


def _full(padded: Padded, node: Node) -> Any:
    fill, dtype = _named(node).get("fill_value", node.args[0]), value(node).dtype
    if not symbols_of(fill):
        return _as_it_is(padded, node)
    return padded.insert(lambda count: count.to(dtype).expand(padded.shape(node)), padded.count(fill))


def _pad(padded: Padded, node: Node) -> Any:
    """Along other axes, or up to a fixed size, as an output is."""
    x, amounts, *_, fill = arguments(node)
    sides = [amounts[2 * (value(x).dim() - 1 - axis) :][:2] for axis in varying_axes(x)]
    if not any(each != 0 for pair in sides for each in pair):
        return _as_it_is(padded, node)
    if node.target is aten.pad.default or symbols_of(node) or any(each != 0 for each in amounts[::2]):
        raise Unsuited
    twin = padded.filled(x, fill)
    pairs = zip(value(twin).shape, value(node).shape, strict=True)
    more = [0 if same_size(old, new) else new - old for old, new in pairs]
    if not any(more):
        return twin
    return padded.insert(aten.constant_pad_nd, twin, [n for each in more[::-1] for n in (0, each)], fill)


def _register(
    table: dict[Callable[[Padded, Node], Any], list[Any]],
) -> dict[Any, Callable[[Padded, Node], Any]]:
    return {target: rule for rule, targets in table.items() for target in overloads(*targets)}


_RULES = _register({
    indexing.nonzero: [aten.nonzero, aten.argwhere, aten.nonzero_numpy, aten.where.default],
    indexing.masked_select: [aten.masked_select],
    indexing.unique: [aten._unique2.default, aten.unique_consecutive.default],
    indexing.index: [aten.index.Tensor],
    indexing.index_put: [aten.index_put.default],
    indexing.scatter: [
        aten.index_add, aten.index_copy, aten.index_fill, aten.scatter, aten.scatter_add, aten.scatter_reduce,
    ],
    indexing.gather: [aten.index_select, aten.gather, aten.embedding],
    _reshape: [aten.reshape, aten.flatten, aten.unflatten, aten.squeeze, aten.view_as, aten.reshape_as],
    _slice: [aten.slice.Tensor],
    _select: [aten.select.int],
    _cat: [aten.cat.default, aten.concat.default],
    _split: [aten.split_with_sizes.default],
    _masked_scatter: [aten.masked_scatter.default],
    _product: [aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot],
    _einsum: [aten.einsum],
    _full: [aten.full, aten.full_like, aten.new_full, aten.scalar_tensor],
    _pad: [aten.constant_pad_nd.default, aten.pad.default],
})  # fmt: skip
