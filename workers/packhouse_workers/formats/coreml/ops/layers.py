"""The layers of neural networks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch.fx import Node

from packhouse_workers.compression.activations import through_int8
from packhouse_workers.formats.coreml.compress import write_rounding
from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.ops.shapes import reshaped
from packhouse_workers.formats.coreml.site import Site
from packhouse_workers.ir.nodes import is_static, spread, value

aten = torch.ops.aten


def _are_constant(at: Site, *nodes: Node | None) -> bool:
    return all(node is None or node in at.scope.graph.constants for node in nodes)


def _both_sides(padding: Sequence[int]) -> list[int]:
    return [amount for amount in padding for _ in range(2)]


@lowers(aten.linear.default, when=lambda x, weight, _: weight.dim() == 2 and x.is_floating_point())
def linear(at: Site, x: Node, weight: Node, bias: Node | None) -> Var:
    if not _are_constant(at, weight, bias) or (bias and value(bias).shape != value(weight).shape[:1]):
        product = mb.matmul(x=at(x), y=at(weight), transpose_y=True)
        return product if bias is None else mb.add(x=product, y=at(bias))
    if value(x).dim() <= 3:
        return mb.linear(x=at(x), weight=at(weight), bias=at(bias))
    rows = mb.reshape(x=at(x), shape=[-1, value(weight).shape[1]])
    return reshaped(at, mb.linear(x=rows, weight=at(weight), bias=at(bias)), at.result.shape)


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default, when=lambda x, y: min(x.dim(), y.dim()) > 1)
def matmul(at: Site, x: Node, y: Node) -> Var:
    return mb.matmul(x=at(x), y=at(y))


@lowers(aten.addmm.default, when=lambda *given: given[3:] == (1, 1))
def addmm(at: Site, bias: Node, x: Node, y: Node, *_: Any) -> Var:
    return mb.add(x=matmul(at, x, y), y=at(bias))


def _is_plain_convolution(x: torch.Tensor, weight: torch.Tensor, *options: Any) -> bool:
    """Device rule grouped-dilation."""
    *_, dilation, transposed, _, groups = options
    return bool(transposed or min(groups, weight.shape[1], max(dilation)) == 1)


@lowers(aten.convolution.default, when=_is_plain_convolution)
def convolution(
    at: Site, x: Node, weight: Node, bias: Node | None, stride: Sequence[int], padding: Sequence[int],
    dilation: Sequence[int], transposed: bool, extra: Sequence[int], groups: int,
) -> Var:  # fmt: skip
    rank = value(x).dim() - 2
    stride, padding, dilation, extra = (spread(each, rank) for each in (stride, padding, dilation, extra))
    options = {"strides": stride, "dilations": dilation, "groups": groups, "pad_type": "custom"}
    is_bias_inside = _are_constant(at, bias)
    if not transposed:
        inner_bias = at(bias) if is_bias_inside else None
        result = mb.conv(x=at(x), weight=at(weight), bias=inner_bias, pad=_both_sides(padding), **options)
    else:
        # Device rule uneven-transpose: padding cuts alike from both ends, and a slice takes the rest.
        cut = [max(pad - more, 0) for pad, more in zip(padding, extra, strict=True)]
        start = [pad - each for pad, each in zip(padding, cut, strict=True)]
        zeros = [side for more, each in zip(extra, start, strict=True) for side in (0, more - each)]
        is_bias_inside = is_bias_inside and not any(zeros)
        inner_bias = at(bias) if is_bias_inside else None
        result = mb.conv_transpose(
            x=at(x), weight=at(weight), bias=inner_bias, pad=_both_sides(cut), **options
        )
        if any(start):
            ends = {"end": [0] * result.rank, "end_mask": [True] * result.rank}
            result = mb.slice_by_index(x=result, begin=[0, 0, *start], **ends)
        result = mb.pad(x=result, pad=zeros, constant_val=at(0)) if any(zeros) else result
    if bias is None or is_bias_inside:
        return result
    return mb.add(x=result, y=mb.reshape(x=at(bias), shape=[-1, *[1] * rank]))


@lowers(through_int8)
def int8_activation(at: Site, x: Node, scale: float, zero: int) -> Var:
    return write_rounding(at(x), scale, zero)


def _affine(at: Site, x: Var, gain: Node | None, shift: Node | None) -> Var:
    x = x if gain is None else mb.mul(x=x, y=at(gain))
    return x if shift is None else mb.add(x=x, y=at(shift))


@lowers(aten.native_layer_norm.default)
def layer_norm(
    at: Site, x: Node, shape: Sequence[int], gain: Node | None, shift: Node | None, epsilon: float
) -> list[Var]:
    axes = list(range(-len(shape), 0))
    if _are_constant(at, gain, shift):
        return [mb.layer_norm(x=at(x), axes=axes, gamma=at(gain), beta=at(shift), epsilon=at(epsilon))]
    return [_affine(at, mb.layer_norm(x=at(x), axes=axes, epsilon=at(epsilon)), gain, shift)]


def _has_few_axes(x: torch.Tensor, *_: Any) -> bool:
    """Device rule five-axis-norm."""
    return x.dim() in (3, 4)


@lowers(aten._native_batch_norm_legit_no_training.default, when=_has_few_axes, constants=(1, 2, 3, 4))
def batch_norm(
    at: Site, x: Node, gain: Any, shift: Any, mean: Node, variance: Node, _: float, epsilon: float
) -> list[Var]:
    return [
        mb.batch_norm(
            x=at(x), mean=at(mean), variance=at(variance), gamma=at(gain), beta=at(shift), epsilon=at(epsilon)
        )
    ]


def _pool(
    name: str,
    rank: int,
    x: Var,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    **options: Any,
) -> Var:
    return getattr(mb, name)(
        x=x,
        kernel_sizes=spread(kernel, rank),
        strides=spread(stride or kernel, rank),
        pad_type="custom",
        pad=_both_sides(spread(padding, rank)),
        ceil_mode=ceil,
        **options,
    )


def _max_pool(
    rank: int, at: Site, x: Node, kernel: Any, stride: Any, padding: Any, _: Any, ceil: bool
) -> Var:
    return _pool("max_pool", rank, at(x), kernel, stride, padding, ceil)


def _avg_pool(
    rank: int,
    at: Site,
    x: Node,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    with_padding: bool,
    *_: Any,
) -> Var:
    source = at(x)
    if with_padding and any(padding) and max(stride or kernel) > 2:
        # Device rule padded-average.
        source, padding = mb.pad(x=source, pad=_both_sides(spread(padding, rank)), constant_val=at(0)), [0]
    # A window that hangs over the end counts only what it covers.
    excluded = not with_padding or not any(padding)
    return _pool(
        "avg_pool", rank, source, kernel, stride, padding, ceil, exclude_padding_from_average=excluded
    )


def _is_plain_pool(rank: int, x: torch.Tensor, ceil: bool) -> bool:
    return x.dim() == rank + 2 and x.is_floating_point() and not (ceil and rank == 3)


def _is_plain_max_pool(rank: int, x: torch.Tensor, *given: Any) -> bool:
    return _is_plain_pool(rank, x, given[4]) and set(given[3]) == {1}


def _is_plain_avg_pool(rank: int, x: torch.Tensor, *given: Any) -> bool:
    return _is_plain_pool(rank, x, given[3]) and not any(given[5:])


for _rank in (1, 2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d").default, when=partial(_is_plain_max_pool, _rank))(
        partial(_max_pool, _rank)
    )
    lowers(getattr(aten, f"avg_pool{_rank}d").default, when=partial(_is_plain_avg_pool, _rank))(
        partial(_avg_pool, _rank)
    )


def _whole_factors(
    x: torch.Tensor, size: Sequence[int] | None, scales: Sequence[float] | None
) -> list[int] | None:
    if not x.is_floating_point() or (scales is None and not is_static(x.shape[2:], size)):
        return None
    factors = scales or [after / before for before, after in zip(x.shape[2:], size or (), strict=True)]
    return [int(factor) for factor in factors] if all(factor == int(factor) for factor in factors) else None


@lowers(aten.upsample_nearest2d.vec, when=_whole_factors)
def upsample_nearest(at: Site, x: Node, size: Any, scales: Any) -> Var:
    height, width = _whole_factors(value(x), size, scales) or []
    return mb.upsample_nearest_neighbor(x=at(x), scale_factor_height=height, scale_factor_width=width)


@lowers(aten.upsample_bilinear2d.vec, when=lambda x, size, _, scales: _whole_factors(x, size, scales))
def upsample_bilinear(at: Site, x: Node, size: Any, align_corners: bool, scales: Any) -> Var:
    height, width = _whole_factors(value(x), size, scales) or []
    return mb.upsample_bilinear(
        x=at(x), scale_factor_height=height, scale_factor_width=width, align_corners=align_corners
    )
