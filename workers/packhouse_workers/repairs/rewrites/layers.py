"""Attention, norms and convolution, from the layers that every target has."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.ir.nodes import spread
from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-layers")


@rewrites(aten.scaled_dot_product_attention.default)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, causal: bool,
    scale: float | None, grouped: bool,
) -> Tensor:  # fmt: skip
    if dropout:
        raise Unsuited
    if grouped:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-1, -2)
    if causal:
        mask = torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])
    if mask is None:
        return scores.softmax(-1) @ value
    lowest = torch.finfo(query.dtype).min
    bias = (
        torch.where(mask, 0, lowest).to(query.dtype) if mask.dtype == torch.bool else mask.clamp(min=lowest)
    )
    result = (scores + bias).softmax(-1) @ value
    # PyTorch gives zeros for a query that may attend to nothing.
    seen = mask if mask.dtype == torch.bool else mask != -math.inf
    return result if causal else result * seen.to(query.dtype).amax(-1, keepdim=True)


@rewrites(aten.group_norm.default)
def group_norm(
    x: Tensor, groups: int, gain: Tensor | None, shift: Tensor | None, epsilon: float, _: bool
) -> Tensor:
    grouped = x.reshape(x.shape[0], groups, -1)
    if isinstance(grouped.shape[-1], int):
        normal = functional.layer_norm(grouped, grouped.shape[-1:], eps=epsilon)
    else:
        variance, mean = torch.var_mean(grouped, -1, correction=0, keepdim=True)
        normal = (grouped - mean) * (variance + epsilon).rsqrt()
    x, by_channel = normal.reshape(x.shape), (-1, *[1] * (x.dim() - 2))
    x = x if gain is None else x * gain.reshape(by_channel)
    return x if shift is None else x + shift.reshape(by_channel)


@rewrites(aten.instance_norm.default)
def instance_norm(
    x: Tensor, gain: Any, shift: Any, mean: Any, variance: Any, own_statistics: bool, *rest: Any
) -> Tensor:
    if not own_statistics:
        return functional.batch_norm(x, mean, variance, gain, shift, eps=rest[1])
    return group_norm(x, x.shape[1], gain, shift, rest[1], False)


@rewrites(aten.convolution.default)
def convolution_3d(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int],
    dilation: Sequence[int], transposed: bool, extra: Sequence[int], groups: int,
) -> Tensor:  # fmt: skip
    """A sum of 2-D convolutions, one for each depth of the kernel."""
    if x.dim() != 5:
        raise Unsuited
    stride, padding, dilation, extra = (spread(each, 3) for each in (stride, padding, dilation, extra))
    reach = (weight.shape[2] - 1) * dilation[0]
    margin, step = (padding[0], padding[0]), stride[0]
    planes = x.transpose(1, 2)
    if transposed:
        # Along the depth, that is a plain convolution of the spread-out input with the flipped kernel.
        apart = functional.pad(planes.flatten(2).unsqueeze(2), (0, 0, 0, step - 1))
        planes = apart.reshape(x.shape[0], -1, *planes.shape[2:])
        margin, step = (reach - padding[0], reach - padding[0] + extra[0] - (step - 1)), 1
        weight = weight.flip(2)
    planes = functional.pad(planes, (0, 0, 0, 0, 0, 0, *margin))
    options = stride[1:], padding[1:], dilation[1:], transposed, extra[1:], groups
    terms = [
        aten.convolution(
            planes[:, start : planes.shape[1] - reach + start : step].flatten(0, 1),
            weight[:, :, tap], None if tap else bias, *options,
        )
        for tap, start in enumerate(range(0, reach + 1, dilation[0]))
    ]  # fmt: skip
    result: Tensor = reduce(torch.add, terms).unflatten(0, (x.shape[0], -1)).transpose(1, 2)
    return result


@rewrites(aten.convolution.default)
def convolution_by_groups(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    *rest, transposed, extra, groups = options
    if transposed or groups == 1 or weight.shape[1] == 1:
        raise Unsuited
    biases = [None] * groups if bias is None else bias.chunk(groups)
    parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
    return torch.cat([aten.convolution(*part, *rest, False, extra, 1) for part in parts], 1)


@rewrites(aten.convolution.default)
def convolution_undilated(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Any:
    """With zeros between the kernel's taps. Core ML dilates only constant weights."""
    if max(dilation) == 1:
        raise Unsuited
    for axis, step in enumerate(spread(dilation, x.dim() - 2), 2):
        places = torch.arange((weight.shape[axis] - 1) * step + 1)
        is_tap = (places % step == 0).reshape(-1, *[1] * (x.dim() - 1 - axis))
        weight = weight.index_select(axis, places // step) * is_tap.to(weight.dtype)
    return aten.convolution(x, weight, bias, stride, padding, [1] * (x.dim() - 2), *rest)


@rewrites(aten.embedding_renorm.default)
def shorten_rows(table: Tensor, rows: Tensor, longest: float, order: float) -> Tensor:
    is_used = (
        torch.zeros(len(table)).scatter(0, rows.reshape(-1).long(), torch.ones(rows.numel()))[:, None] > 0
    )
    lengths = torch.linalg.vector_norm(table, order, 1, True)
    return torch.where(is_used & (lengths > longest), table * (longest / (lengths + 1e-7)), table)
