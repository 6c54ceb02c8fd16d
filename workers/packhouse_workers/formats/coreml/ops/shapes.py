"""Operators that make tensors, or move their elements."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.site import Site
from packhouse_workers.ir.nodes import is_static, same_size, value

aten = torch.ops.aten
_TO_THE_END = 2**31 - 1


def reshaped(at: Site, x: Var, shape: Sequence[Any]) -> Var:
    if not shape:
        return mb.squeeze(x=x) if x.rank else x
    if not x.rank:
        return mb.expand_dims(x=x, axes=list(range(len(shape))))
    # A constant shape keeps the operator on the Neural Engine.
    if sum(not is_static(size) for size in shape) == 1:
        shape = [size if is_static(size) else -1 for size in shape]
    return mb.reshape(x=x, shape=at.sizes(shape))


@lowers(
    aten.reshape.default, aten.flatten.using_ints, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims
)
def reshape(at: Site, x: Node, *_: Any) -> Var:
    return reshaped(at, at(x), at.result.shape)


@lowers(aten.permute.default)
def permute(at: Site, x: Node, order: Sequence[int]) -> Var:
    order = [axis % len(order) for axis in order]
    return at(x) if order == sorted(order) else mb.transpose(x=at(x), perm=order)


@lowers(aten.transpose.int)
def transpose(at: Site, x: Node, first: int, second: int) -> Var:
    order = list(range(value(x).dim()))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(at, x, order)


def _tiled(at: Site, x: Node, counts: Sequence[Any]) -> Var:
    missing = len(counts) - value(x).dim()
    source = mb.expand_dims(x=at(x), axes=list(range(missing))) if missing else at(x)
    return (
        source
        if all(same_size(value(count), 1) for count in counts)
        else mb.tile(x=source, reps=at.sizes(counts))
    )


@lowers(aten.expand.default)
def expand(at: Site, x: Node, *_: Any) -> Var:
    before = [*[1] * (at.result.dim() - value(x).dim()), *value(x).shape]
    return _tiled(
        at, x, [new if same_size(old, 1) else 1 for old, new in zip(before, at.result.shape, strict=True)]
    )


@lowers(aten.slice.Tensor)
def slice_(at: Site, x: Node, axis: int, start: Any, end: Any, step: int) -> Var:
    rank = value(x).dim()
    axis %= rank
    if same_size(at.result.shape[axis], value(x).shape[axis]):
        return at(x)
    is_open = end is None or (isinstance(end, int) and end >= _TO_THE_END)
    start, end = value(start or 0), 0 if is_open else value(end)
    if is_static(start, end, value(x).shape[axis]) and not is_open:
        start, end, _ = slice(start, end).indices(value(x).shape[axis])

    def only(own: Any, other: Any) -> list[Any]:
        return [own if each == axis else other for each in range(rank)]

    return mb.slice_by_index(
        x=at(x),
        begin=at.sizes(only(start, 0)),
        end=at.sizes(only(end, 0)),
        stride=only(step, 1),
        end_mask=only(is_open, True),
    )


@lowers(aten.select.int)
def select(at: Site, x: Node, axis: int, place: Any) -> Var:
    chosen = [each == axis % value(x).dim() for each in range(value(x).dim())]
    return mb.slice_by_index(
        x=at(x),
        begin=at.sizes([place if own else 0 for own in chosen]),
        end=[0] * len(chosen),
        end_mask=[not own for own in chosen],
        squeeze_mask=chosen,
    )


@lowers(aten.cat.default)
def cat(at: Site, tensors: Sequence[Node], axis: int) -> Var:
    parts = [at(x) for x in tensors if not same_size(value(x).numel(), 0)]
    return parts[0] if len(parts) == 1 else mb.concat(values=parts, axis=axis)


@lowers(aten.full.default)
def full(at: Site, shape: Sequence[Any], fill: Any, *_: Any) -> Var:
    if not shape:
        return mb.identity(x=at(fill))
    if isinstance(fill, Node):
        return mb.add(x=mb.fill(shape=at.sizes(shape), value=at(0)), y=at(fill))
    return mb.fill(shape=at.sizes(shape), value=at(fill))


@lowers(aten.arange.start_step)
def arange(at: Site, start: Any, end: Any, step: Any, *_: Any) -> Var:
    is_whole = all(isinstance(value(each), int | torch.SymInt) for each in (start, end, step))
    kind = "int32" if is_whole else "fp32"
    return mb.range_1d(start=at(start, kind), end=at(end, kind), step=at(step, kind))


def _pad(mode: str, at: Site, x: Node, amounts: Sequence[int], fill: float = 0) -> Var:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    return mb.pad(x=at(x), pad=[side for pair in pairs for side in pair], mode=mode, constant_val=at(fill))


def _pads_floats(x: torch.Tensor, amounts: Sequence[int], *_: Any) -> bool:
    return x.is_floating_point() and is_static(amounts) and min(amounts) >= 0


def _replicates(x: torch.Tensor, amounts: Sequence[int]) -> bool:
    """Device rule wide-padding."""
    fits = (statically_known_true(amount <= x.shape[-1 - side // 2]) for side, amount in enumerate(amounts))
    return _pads_floats(x, amounts) and all(fits)


lowers(aten.constant_pad_nd.default, when=_pads_floats)(partial(_pad, "constant"))
lowers(aten.reflection_pad1d.default, aten.reflection_pad2d.default, when=_pads_floats)(
    partial(_pad, "reflect")
)
lowers(aten.replication_pad1d.default, aten.replication_pad2d.default, when=_replicates)(
    partial(_pad, "replicate")
)
lowers(aten.unsqueeze.default)(lambda at, x, axis: mb.expand_dims(x=at(x), axes=[axis]))
lowers(aten.repeat.default)(_tiled)
lowers(aten.flip.default)(
    lambda at, x, axes: mb.reverse(x=at(x), axes=[axis % value(x).dim() for axis in axes])
)
lowers(aten.embedding.default)(
    lambda at, table, rows, *_: mb.gather(x=at(table), indices=at(rows, "int32"), axis=0)
)


@lowers(aten.index_select.default)
def index_select(at: Site, x: Node, axis: int, places: Node) -> Var:
    indices = at(places, "int32")
    return mb.gather(
        x=at.numeric(x), indices=indices if indices.rank else mb.expand_dims(x=indices, axes=[0]), axis=axis
    )


def _spans(x: torch.Tensor, axis: int, places: torch.Tensor, update: Any = None, *_: Any) -> bool:
    """PyTorch lets the index be smaller than the other operands; MIL doesn't."""
    sizes = enumerate(zip(x.shape, places.shape, strict=False))
    if not x.dim() or not all(same_size(*pair) for each, pair in sizes if each != axis % x.dim()):
        return False
    return not isinstance(update, torch.Tensor) or all(map(same_size, update.shape, places.shape))


@lowers(aten.gather.default, when=_spans)
def gather(at: Site, x: Node, axis: int, places: Node, *_: Any) -> Var:
    return mb.gather_along_axis(x=at.numeric(x), indices=at(places, "int32"), axis=axis)


def _scatter(mode: str, at: Site, x: Node, axis: int, places: Node, update: Node) -> Var:
    return mb.scatter_along_axis(
        data=at.numeric(x), indices=at(places, "int32"), updates=at.numeric(update), axis=axis, mode=mode
    )


_SCATTER_MODES = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}
lowers(aten.scatter.src, when=_spans)(partial(_scatter, "update"))
lowers(aten.scatter_add.default, when=_spans)(partial(_scatter, "add"))
lowers(
    aten.scatter_reduce.two, when=lambda *given: _spans(*given) and given[4] in _SCATTER_MODES and given[5]
)(lambda at, *given: _scatter(_SCATTER_MODES[given[4]], at, *given[:4]))
