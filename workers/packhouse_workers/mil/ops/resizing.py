"""Resizing, where each axis is sampled at evenly spaced places."""

import math

import torch
from torch import Tensor

from packhouse_workers.mil.ops.padding import padded
from packhouse_workers.mil.registry import Call, operator


def sample_places(first: float, last: float, count: int, mode: str) -> Tensor:
    """Where `count` samples fall among the pixels `first` to `last`."""
    steps = torch.arange(count, dtype=torch.float64)
    span = last - first
    match mode:
        case "ALIGN_CORNERS" if count == 1:
            return steps + first + span / 2
        case "ALIGN_CORNERS" | "STRICT_ALIGN_CORNERS":
            return first + steps * span / max(1, count - 1)
        case "DEFAULT":
            return first + steps * (span + 1) / count
        case "OFFSET_CORNERS":
            return first + (steps + 0.5) * max(1, span) / count
        case "UNALIGN_CORNERS":
            return first + (steps + 0.5) * (span + 1) / count - 0.5
    raise ValueError(f"{mode!r} is not a sampling mode")


def interpolated(x: Tensor, axis: int, places: Tensor) -> Tensor:
    places = places.clamp(0, x.shape[axis] - 1)
    share = places.frac().to(x.dtype).reshape(-1, *[1] * (-axis - 1))
    return x.index_select(axis, places.floor().long()).lerp(x.index_select(axis, places.ceil().long()), share)


def _resized(x: Tensor, sizes: list[int], mode: str, *, nearest: bool = False) -> Tensor:
    for axis, count in enumerate(sizes, start=-len(sizes)):
        last = x.shape[axis] - 1
        places = sample_places(0, last, count, mode)
        if nearest:
            # Modes that sample the middles of pixels take the closest one. The default takes the one before.
            chosen = (places + (1e-9 if mode == "DEFAULT" else 0.5)).floor()
            x = x.index_select(axis, chosen.long().clamp(0, last))
        else:
            x = interpolated(x, axis, places)
    return x


def _scaled_sizes(call: Call, x: Tensor, factors: tuple[float, float]) -> list[int]:
    """A declared size wins, as it was worked out before the factor was rounded to fp16."""
    declared = call.declared_shape() or (None, None)
    return [
        known or math.floor(size * factor)
        for known, size, factor in zip(declared[-2:], x.shape[-2:], factors, strict=True)
    ]


@operator
def upsample_nearest_neighbor(
    call: Call, x: Tensor, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Tensor:
    sizes = _scaled_sizes(call, x, (scale_factor_height, scale_factor_width))
    return _resized(x, sizes, "DEFAULT", nearest=True)


@operator
def upsample_bilinear(
    call: Call,
    x: Tensor,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Tensor:
    unaligned = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = _scaled_sizes(call, x, (scale_factor_height, scale_factor_width))
    return _resized(x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@operator
def resize_nearest_neighbor(x: Tensor, target_size_height: int, target_size_width: int) -> Tensor:
    return _resized(x, [target_size_height, target_size_width], "UNALIGN_CORNERS", nearest=True)


@operator
def resize_bilinear(
    x: Tensor, target_size_height: int = 1, target_size_width: int = 1, sampling_mode: str = "DEFAULT"
) -> Tensor:
    return _resized(x, [target_size_height, target_size_width], sampling_mode)


@operator
def resize(
    x: Tensor,
    shape: list[int],
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Tensor:
    sizes = [shape[axis] or x.shape[axis] for axis in range(-resized_dims, 0)]
    nearest = interpolation_mode == "NEAREST_NEIGHBOR"
    mode = "UNALIGN_CORNERS" if nearest and sampling_mode == "DEFAULT" else sampling_mode
    return _resized(x, sizes, mode, nearest=nearest)


@operator
def crop(x: Tensor, crop_height: list[int], crop_width: list[int]) -> Tensor:
    return padded(x, [(-before, -after) for before, after in (crop_height, crop_width)])
