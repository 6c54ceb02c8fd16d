"""Operators that move elements without changing them."""

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.mil.ops.padding import padded, pairs
from packhouse_workers.mil.registry import operator


@operator
def identity(x: object) -> object:
    return x


@operator
def reshape(x: Tensor, shape: list[int]) -> Tensor:
    """A 0 copies the input's size. Axes are matched from the right, and one that the input lacks is 1."""
    if x.numel():
        own = [*[1] * len(shape), *x.shape]
        shape = [size or own[axis - len(shape)] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@operator
def reshape_like(
    x: Tensor, ref_tensors: list[Tensor], begins: list[int], ends: list[int], end_masks: list[bool]
) -> Tensor:
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return x.reshape(
        [size for ref, begin, end, rest in parts for size in ref.shape[begin : None if rest else end]]
    )


@operator
def expand_dims(x: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axis % (x.dim() + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator
def squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@operator
def flatten2d(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(x.shape[:axis].numel(), x.shape[axis:].numel())


@operator
def transpose(x: Tensor, perm: list[int]) -> Tensor:
    return x.permute(perm)


@operator
def reverse(x: Tensor, axes: list[int] | None = None) -> Tensor:
    return x.flip(list(range(x.dim())) if axes is None else axes)


@operator
def reverse_sequence(x: Tensor, lengths: list[int], seq_axis: int = 0, batch_axis: int = 0) -> Tensor:
    rows = []
    for row, length in zip(x.split(1, batch_axis), lengths, strict=True):
        head, tail = row.tensor_split([length], seq_axis)
        rows.append(torch.cat([head.flip(seq_axis), tail], seq_axis))
    return torch.cat(rows, batch_axis)


@operator
def concat(values: list[Tensor], axis: int, interleave: bool = False) -> Tensor:
    values = [torch.atleast_1d(value) for value in values]
    axis %= values[0].dim()
    return torch.stack(values, axis + 1).flatten(axis, axis + 1) if interleave else torch.cat(values, axis)


@operator
def stack(values: list[Tensor], axis: int) -> Tensor:
    return torch.stack(values, axis)


@operator
def split(
    x: Tensor, axis: int, num_splits: int | None = None, split_sizes: list[int] | None = None
) -> tuple[Tensor, ...]:
    if split_sizes is None:
        if not num_splits or x.shape[axis] % num_splits:
            raise ValueError(f"{x.shape[axis]} does not split into {num_splits} equal parts")
        split_sizes = [x.shape[axis] // num_splits] * num_splits
    return tuple(x.split(split_sizes, axis))


@operator
def tile(x: Tensor, reps: list[int]) -> Tensor:
    return x.tile(reps)


@operator
def pad(x: Tensor, pad: list[int], mode: str = "constant", constant_val: float = 0.0) -> Tensor:
    if mode == "constant":
        return padded(x, pairs(pad), constant_val)
    for axis, (before, after) in enumerate(pairs(pad), start=-(len(pad) // 2)):
        if before or after:
            last = x.shape[axis] - 1
            places = torch.arange(-before, last + 1 + after)
            sources = {"reflect": last - (last - places.abs()).abs(), "replicate": places.clamp(0, last)}
            x = x.index_select(axis, sources[mode])
    return x


@operator
def sliding_windows(x: Tensor, axis: int, size: int, stride: int = 1) -> Tensor:
    return x.unfold(axis, size, stride).movedim(-1, axis % x.dim() + 1)


@operator
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return functional.pixel_shuffle(x, upscale_factor)


@operator
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return functional.pixel_unshuffle(x, downscale_factor)


@operator
def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    """Unlike `pixel_shuffle`, the place in the block varies slowest along the channels."""
    return functional.pixel_shuffle(
        x.unflatten(1, (block_size**2, -1)).transpose(1, 2).flatten(1, 2), block_size
    )


@operator
def space_to_depth(x: Tensor, block_size: int) -> Tensor:
    blocks = functional.pixel_unshuffle(x, block_size)
    return torch.unflatten(blocks, 1, (-1, block_size**2)).transpose(1, 2).flatten(1, 2)


@operator
def space_to_batch(x: Tensor, block_shape: list[int], paddings: list[int]) -> Tensor:
    x = padded(x, pairs(paddings))
    for axis, block in reversed(list(enumerate(block_shape, start=2))):
        x = x.unflatten(axis, (-1, block)).movedim(axis + 1, 0).flatten(0, 1)
    return x


@operator
def batch_to_space(x: Tensor, block_shape: list[int], crops: list[int]) -> Tensor:
    for axis, block in enumerate(block_shape, start=2):
        x = x.unflatten(0, (block, -1)).movedim(0, axis + 1).flatten(axis, axis + 1)
    return padded(x, pairs([-amount for amount in crops]))
