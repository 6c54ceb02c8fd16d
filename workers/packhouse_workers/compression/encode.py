"""Turns one weight into the stored form that a scheme asks for."""

import numpy as np
import torch

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.clustering import cluster
from packhouse_workers.compression.stored import (
    Floats,
    Integers,
    Palette,
    Sparse,
    Stored,
    in_blocks,
    integer_limits,
    per_block,
)

# With 16 levels, clipping a block's largest weight often costs less than the coarser steps that reach it.
_INT4_SHRINKS = (0.92, 0.84, 0.7, 0.55)
_SEARCHED_IN_BLOCKS = (1.06, 1.0, 0.95, 0.9, 0.85, 0.8, 0.72)
_SEARCHED_IN_CHANNELS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)
# So many stay in the processor's cache while every scale is tried.
_CACHED_NUMBERS = 2**16


def encode(
    weight: torch.Tensor,
    axis: int,
    scheme: Scheme,
    float_type: torch.dtype,
    importance: torch.Tensor | None = None,
) -> Stored:
    """`axis` holds the output channels. Scales, palettes and weights left as floats get `float_type`.

    `importance` weighs the error in each column of a matrix, as the scales of 4 bits are searched.
    """
    if importance is not None and (scheme.kind, scheme.bits, scheme.pruned) == ("int", 4, 0):
        return _searched(weight, scheme, float_type, importance)
    if scheme.pruned:
        return _prune(weight.float(), axis, scheme, float_type)
    if scheme.kind == "int":
        return _quantize(weight.float(), axis, scheme, float_type)
    if scheme.kind == "palette":
        return _palettize(weight, axis, scheme, float_type)
    return Floats(_narrowed(weight.float(), torch.float16 if scheme.kind == "fp16" else float_type))


def _narrowed(values: torch.Tensor, float_type: torch.dtype) -> torch.Tensor:
    limits = torch.finfo(float_type)
    return values if values.dtype == float_type else values.clamp(limits.min, limits.max).to(float_type)


def _as_scale(values: torch.Tensor, float_type: torch.dtype) -> torch.Tensor:
    """Rounded to the type that stores it first, so that what it scales makes up for that rounding."""
    limits = torch.finfo(float_type)
    return _narrowed(values.clamp(min=max(limits.tiny * limits.eps, 1e-12)), float_type).float()


def _even_part(size: int, wanted: int) -> int:
    """The nearest length that divides `size`, or all of it where only a much shorter one would."""
    lengths = range(min(wanted, size), wanted // 4, -1) if wanted else ()
    return next((length for length in lengths if size % length == 0), size)


def _quantize(weight: torch.Tensor, axis: int, scheme: Scheme, float_type: torch.dtype) -> Integers:
    counts = [1] * weight.dim()
    inputs = 1 if axis == 0 else axis - 1
    counts[axis] = weight.shape[axis]
    counts[inputs] = weight.shape[inputs] // _even_part(weight.shape[inputs], scheme.block)
    blocks, within = in_blocks(weight, counts), list(range(1, 2 * weight.dim(), 2))
    low, high = integer_limits(scheme.bits)

    def rounded(scale: torch.Tensor) -> torch.Tensor:
        return (blocks / per_block(scale)).round_().clamp_(low, high)

    def error(scale: torch.Tensor) -> torch.Tensor:
        return rounded(scale).mul_(per_block(scale)).sub_(blocks).square_().sum(within)

    widest = torch.maximum(blocks.amax(within) / high, blocks.amin(within) / low)
    scale = _as_scale(widest, float_type)
    if scheme.bits == 4:
        least = error(scale)
        for shrink in _INT4_SHRINKS:
            other = _as_scale(widest * shrink, float_type)
            found = error(other)
            scale, least = torch.where(found < least, other, scale), torch.minimum(found, least)
    data = rounded(scale).to(torch.int8).reshape(weight.shape)
    return Integers(data, scale.to(float_type), scheme.bits, axis)


def _searched(
    weight: torch.Tensor, scheme: Scheme, float_type: torch.dtype, importance: torch.Tensor
) -> Integers:
    block = _even_part(weight.shape[1], scheme.block)
    shrinks = _SEARCHED_IN_BLOCKS if block < weight.shape[1] else _SEARCHED_IN_CHANNELS
    (low, high), importance = integer_limits(4), importance.reshape(-1, block)
    data, scales = [], []
    for rows in weight.split(max(_CACHED_NUMBERS // weight.shape[1], 1)):
        blocks = rows.float().reshape(len(rows), -1, block)
        widest = torch.maximum(blocks.amax(2, keepdim=True) / high, blocks.amin(2, keepdim=True) / low)
        tried, errors = _as_scale(widest * torch.tensor(shrinks), float_type), []
        for scale in tried.split(1, 2):
            steps = blocks / scale
            missed = steps.round().clamp_(low, high).sub_(steps).square_()
            errors.append(missed.mul_(importance).sum(2, keepdim=True) * scale.square())
        scales.append(tried.gather(2, torch.cat(errors, 2).argmin(2, keepdim=True)))
        data.append((blocks / scales[-1]).round_().clamp_(low, high).to(torch.int8).flatten(1))
    return Integers(torch.cat(data), torch.cat(scales)[..., 0].to(float_type), 4, 0)


def _palettize(weight: torch.Tensor, axis: int, scheme: Scheme, float_type: torch.dtype) -> Palette:
    scale = None
    if scheme.scaled:
        others = [each for each in range(weight.dim()) if each != axis]
        sizes = weight.float().square().mean(others, keepdim=True).sqrt()
        # Around 1, so that a layer which scales its result afterwards has no larger sums than before.
        scale = _as_scale((sizes / sizes.mean()).nan_to_num(1), float_type)
        weight, scale = weight / scale, scale.to(float_type)
    channels = weight.movedim(axis, 0)
    groups = len(channels) // _even_part(len(channels), scheme.group)
    tables, indices = cluster(channels.reshape(groups, -1), 2**scheme.bits)
    data = indices.reshape(channels.shape).movedim(0, axis).contiguous()
    return Palette(data, _narrowed(tables, float_type), scheme.bits, axis, scale)


def _prune(weight: torch.Tensor, axis: int, scheme: Scheme, float_type: torch.dtype) -> Sparse:
    sizes = weight.abs().flatten().numpy()
    dropped = len(sizes) * scheme.pruned // 100
    threshold = np.partition(sizes, dropped)[dropped]
    kept = sizes > threshold
    # Of those that tie, as many stay as the share allows; of zeros only one, as Core ML wants a value.
    ties = np.flatnonzero(sizes == threshold)
    kept[ties[: len(sizes) - dropped - kept.sum() if threshold else 1]] = True
    mask = torch.from_numpy(kept).reshape(weight.shape)
    if scheme.kind == "int":
        return Sparse(mask, _quantize(weight * mask, axis, scheme, float_type))
    if scheme.kind == "palette":
        tables, indices = cluster(weight[mask][None], 2**scheme.bits)
        data = torch.zeros(weight.shape, dtype=torch.uint8).masked_scatter_(mask, indices)
        return Sparse(mask, Palette(data, _narrowed(tables, float_type), scheme.bits, axis))
    return Sparse(mask, Floats(_narrowed(weight, float_type)))
