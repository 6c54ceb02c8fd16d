"""Resizing as matrix products, and grid sampling as gathers."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family, require_static

aten = torch.ops.aten
rewrites = family("rewrite-resampling")


def _separable(operator: Any, rank: int, x: Tensor, size: Sequence[int] | None, *rest: Any) -> Tensor:
    """The operator is linear and treats each axis alone, so its result on an identity is its matrix."""
    require_static(x.shape[-rank:], size)
    if not x.is_floating_point():
        raise Unsuited
    sizes = operator(x, size, *rest).shape[-rank:]
    if all(each == 1 for each in sizes) and "avg_pool" in str(operator):
        return x.mean(list(range(-rank, 0)), keepdim=True)
    for number, (before, after) in enumerate(zip(x.shape[-rank:], sizes, strict=True)):
        axis = number - rank
        # Two rows in the other axes, as torch's antialiasing mishandles an axis of one.
        shape = [before if each == number else 2 for each in range(rank)]
        identity = torch.eye(before).reshape(
            1, before, *[before if each == number else 1 for each in range(rank)]
        )
        wanted = size and [after if each == number else 2 for each in range(rank)]
        options = [
            [scale if each == number else 1.0 for each, scale in enumerate(option)]
            if isinstance(option, list)
            else option
            for option in rest
        ]
        response = operator(identity.expand(1, before, *shape).contiguous(), wanted, *options)
        matrix = response[0].movedim(axis, 1).reshape(before, after, -1)[..., 0]
        x = (x.transpose(axis, -1) @ matrix.to(x.dtype)).transpose(axis, -1)
    return x


for _rank, _operators in {
    1: [aten.upsample_linear1d.vec, aten.upsample_nearest1d.vec, aten._upsample_nearest_exact1d.vec],
    2: [
        aten.upsample_bilinear2d.vec, aten.upsample_bicubic2d.vec, aten.upsample_nearest2d.vec,
        aten._upsample_bilinear2d_aa.vec, aten._upsample_bicubic2d_aa.vec, aten._upsample_nearest_exact2d.vec,
        aten._adaptive_avg_pool2d.default,
    ],
    3: [
        aten.upsample_trilinear3d.vec, aten.upsample_nearest3d.vec, aten._upsample_nearest_exact3d.vec,
        aten._adaptive_avg_pool3d.default,
    ],
}.items():  # fmt: skip
    for _operator in _operators:
        rewrites(_operator)(partial(_separable, _operator, _rank))


def _as_vec(operator: Any, x: Tensor, size: Sequence[int], align_corners: bool, *scales: Any) -> Any:
    if any(scales):
        raise Unsuited
    return _separable(operator, 2, x, size, align_corners, None)


for _packet in (aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa):
    rewrites(_packet.default)(partial(_as_vec, _packet.vec))


def _taps(grid: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[tuple[Tensor, Any]]:
    """The indices and weights along one axis. Padding 0 is zeros, 1 the border, and 2 a reflection."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)

    def inside(place: Tensor) -> Tensor:
        if padding == 2 and span:
            place = span - ((place - low) % (2 * span) - span).abs() + low
        return place.clamp(0, size - 1) if padding else place

    place = (grid + 1) * (span / 2) + low
    if mode == 1:
        return [(inside(place).round(), 1)]
    place = place if mode else inside(place)
    below = place.floor()
    past = place - below
    if mode == 0:
        return [(below, 1 - past), (below + 1, past)]
    near = [(1.25 * t - 2.25) * t * t + 1 for t in (past, 1 - past)]
    far = [-0.75 * t * (1 - t) * (1 - t) for t in (past, 1 - past)]
    return [(inside(below + step), weight) for step, weight in enumerate([far[0], *near, far[1]], -1)]


@rewrites(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    """Mode 0 is linear, 1 nearest and 2 cubic."""
    sizes, points = x.shape[2:], grid.reshape(grid.shape[0], 1, -1, grid.shape[-1])
    neighbours = []
    for axis, size in enumerate(sizes):
        taps = _taps(points[..., -1 - axis], size, mode, padding, align_corners)
        stride = math.prod(sizes[axis + 1 :])
        neighbours.append(
            [
                (tap.clamp(0, size - 1).long() * stride, weight * ((tap >= 0) & (tap < size)).to(x.dtype))
                for tap, weight in taps
            ]
        )
    terms: list[Tensor] = []
    for corner in itertools.product(*neighbours):
        offsets, weights = zip(*corner, strict=True)
        places = reduce(torch.add, offsets).expand(-1, x.shape[1], -1)
        terms.append(x.flatten(2).gather(2, places) * reduce(torch.mul, weights))
    return reduce(torch.add, terms).reshape(*x.shape[:2], *grid.shape[1:-1])


@rewrites(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def flexible_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """PyTorch's decomposition would choose the windows for the example's size."""
    for axis, after in enumerate(sizes, -len(sizes)):
        before = x.shape[axis]
        places, windows = torch.arange(before)[:, None] * after, torch.arange(after) * before
        members = ((places + after > windows) & (places < windows + before)).to(x.dtype)
        x = (x.transpose(axis, -1) @ (members / members.sum(0))).transpose(axis, -1)
    return x


def _antialiased(
    kernel: Callable[[Tensor], Tensor],
    x: Tensor,
    size: Sequence[int] | None,
    align_corners: bool,
    factors: Any,
) -> Tensor:
    """For flexible sizes. An output is a weighted mean, by a kernel that widens as the picture shrinks."""
    if not x.is_floating_point():
        raise Unsuited
    for number, axis in enumerate((-2, -1)):
        before = x.shape[axis]
        after = size[number] if size else torch.sym_int(before * factors[number])
        ends = [torch.full((), each - align_corners).float() for each in (before, after)]
        scale = (
            torch.full((), 1 / factors[number])
            if factors and not align_corners
            else ends[0] / ends[1].clamp(min=1)
        )
        offsets = torch.arange(before)[:, None] + 0.5 - (torch.arange(after) + 0.5) * scale
        weights = kernel((offsets / scale.clamp(min=1)).abs())
        x = (x.transpose(axis, -1) @ (weights / weights.sum(0)).to(x.dtype)).transpose(axis, -1)
    return x


def _cubic(distance: Tensor) -> Tensor:
    t = distance.clamp(max=2)
    return torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) * (t - 2))


rewrites(aten._upsample_bilinear2d_aa.vec)(partial(_antialiased, lambda distance: (1 - distance).relu()))
rewrites(aten._upsample_bicubic2d_aa.vec)(partial(_antialiased, _cubic))
