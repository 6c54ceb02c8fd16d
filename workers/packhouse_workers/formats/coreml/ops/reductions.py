"""Operators along axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch.fx import Node

from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.site import Site
from packhouse_workers.ir.nodes import largest_size, value

aten = torch.ops.aten
# For a sum of exponentials, and the logarithm of a largest term that keeps its precision.
_LARGEST_SUM, _LEAST_PEAK = 2**15, -4


def _reduce(name: str, at: Site, x: Node, axes: Sequence[int] | int | None, keep: bool, *_: Any) -> Var:
    source, rank = at.numeric(x) if at.result.dtype == torch.bool else at(x), value(x).dim()
    if not rank:
        return source
    axes = [axes] if isinstance(axes, int) else axes or range(rank)
    return getattr(mb, name)(x=source, axes=sorted(axis % rank for axis in axes), keep_dims=keep)


for _operator, _name in {
    aten.sum.dim_IntList: "reduce_sum",
    aten.mean.dim: "reduce_mean",
    aten.amax.default: "reduce_max",
    aten.amin.default: "reduce_min",
    aten.prod.dim_int: "reduce_prod",
}.items():
    lowers(_operator)(partial(_reduce, _name))


@lowers(aten.logsumexp.default)
def log_sum_exp(at: Site, x: Node, axes: Sequence[int], keep: bool) -> Var:
    shape = value(x).shape
    if at.float == "fp32" or not shape:
        return _reduce("reduce_log_sum_exp", at, x, axes, keep)
    # Device rule log-sum-exp-overflow. An infinite maximum would give NaN.
    axes, largest = (
        sorted(axis % len(shape) for axis in axes or range(len(shape))),
        torch.finfo(torch.half).max,
    )
    terms = math.prod(largest_size(shape[axis]) for axis in axes)
    highest = math.floor(math.log(_LARGEST_SUM / terms))
    # Values that are safe already aren't moved, as each step rounds.
    peak = mb.reduce_max(x=at(x), axes=axes, keep_dims=True)
    shift = mb.sub(x=peak, y=mb.clip(x=peak, alpha=at(min(_LEAST_PEAK, highest - 1)), beta=at(highest)))
    moved = mb.sub(x=at(x), y=mb.clip(x=shift, alpha=at(-largest), beta=at(largest)))
    summed = mb.reduce_log_sum_exp(x=mb.minimum(x=moved, y=at(highest)), axes=axes, keep_dims=True)
    result = mb.add(x=summed, y=shift)
    return result if keep else mb.squeeze(x=result, axes=axes)


@lowers(aten.linalg_vector_norm.default, when=lambda x, order, *_: order in (1, 2))
def norm(at: Site, x: Node, order: float, *rest: Any) -> Var:
    return _reduce(f"reduce_l{order:.0f}_norm", at, x, *rest)


def _place_of(name: str, at: Site, x: Node, axis: int | None, keep: bool) -> Var:
    if axis is not None:
        return getattr(mb, name)(x=at.numeric(x), axis=axis, keep_dims=keep)
    place = getattr(mb, name)(x=mb.reshape(x=at.numeric(x), shape=[-1]), axis=0, keep_dims=False)
    return mb.expand_dims(x=place, axes=list(range(value(x).dim()))) if keep else place


def _has_axes(x: torch.Tensor, *_: Any) -> bool:
    return x.dim() > 0


lowers(aten.argmax.default)(partial(_place_of, "reduce_argmax"))
lowers(aten.argmin.default)(partial(_place_of, "reduce_argmin"))
lowers(aten.cumsum.default, when=_has_axes)(
    lambda at, x, axis, _: mb.cumsum(x=at(x), axis=axis % value(x).dim())
)
lowers(aten._softmax.default, when=_has_axes)(lambda at, x, axis, _: mb.softmax(x=at(x), axis=axis))
lowers(aten.topk.default, constants=(1,))(
    lambda at, x, count, axis, largest, _: mb.topk(
        x=at.numeric(x), k=at.size(count), axis=axis, ascending=not largest
    )
)
