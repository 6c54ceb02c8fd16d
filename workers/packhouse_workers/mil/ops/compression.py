"""Compressed weights, and activations that are quantized as the model runs."""

import torch
from torch import Tensor

from packhouse_workers.mil.registry import operator
from packhouse_workers.mil.values import TORCH_TYPES, unpack_bits


def _along(values: Tensor, axis: int | None, x: Tensor) -> Tensor:
    if values.dim() != 1 or axis is None:
        return values.float()
    return values.float().reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


@operator
def quantize(
    input: Tensor, scale: Tensor, output_dtype: str, zero_point: Tensor | None = None, axis: int | None = None
) -> Tensor:
    steps = torch.round(input / _along(scale, axis, input))
    limits = torch.iinfo(TORCH_TYPES[output_dtype])
    return (steps if zero_point is None else steps + _along(zero_point, axis, input)).clamp(
        limits.min, limits.max
    )


@operator
def dequantize(
    input: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int | None = None
) -> Tensor:
    steps = input.float() if zero_point is None else input.float() - _along(zero_point, axis, input)
    return steps * _along(scale, axis, input)


@operator
def constexpr_affine_dequantize(
    quantized_data: Tensor, zero_point: Tensor, scale: Tensor, axis: int
) -> Tensor:
    return dequantize(quantized_data, scale, zero_point, axis)


@operator
def constexpr_cast(source_val: Tensor, output_dtype: str) -> Tensor:
    return source_val


def _in_blocks(data: Tensor, counts: torch.Size) -> Tensor:
    """Splits each axis in two: which block, and where in it."""
    return data.reshape(
        [n for size, count in zip(data.shape, counts, strict=True) for n in (count, size // count)]
    )


def _per_block(values: Tensor) -> Tensor:
    return values.reshape([n for count in values.shape for n in (count, 1)])


@operator
def constexpr_blockwise_shift_scale(data: Tensor, scale: Tensor, offset: Tensor | None = None) -> Tensor:
    steps = _in_blocks(data, scale.shape).to(torch.float32, copy=True)
    if offset is not None:
        steps -= _per_block(offset).float()
    return steps.mul_(_per_block(scale).float()).reshape(data.shape)


@operator
def constexpr_lut_to_dense(
    indices: Tensor, lut: Tensor, shape: list[int] | None = None, vector_axis: int | None = None
) -> Tensor:
    """Before iOS 18 there is one table and a `shape`. Since then each block has a table, of vectors."""
    if shape is not None:
        bits = max(1, (lut.numel() - 1).bit_length())
        return lut.index_select(0, unpack_bits(indices, bits, torch.Size(shape).numel()).int()).reshape(shape)
    *_, entries, width = lut.shape
    groups = lut.shape[:-2]
    first_rows = _per_block(torch.arange(groups.numel(), dtype=torch.int32).reshape(groups) * entries)
    rows = _in_blocks(indices, groups).int() + first_rows
    vectors = lut.reshape(-1, width).index_select(0, rows.flatten()).reshape(*indices.shape, width)
    axis = (vector_axis or 0) % indices.dim()
    return vectors.movedim(-1, axis + 1).flatten(axis, axis + 1)


@operator
def constexpr_sparse_to_dense(nonzero_data: Tensor, mask: Tensor, shape: list[int] | None = None) -> Tensor:
    if shape is not None:
        mask = unpack_bits(mask, 1, torch.Size(shape).numel()).reshape(shape)
    if (places := int(mask.count_nonzero())) != nonzero_data.numel():
        raise ValueError(f"its mask has {places:,} places for {nonzero_data.numel():,} values")
    return nonzero_data.new_zeros(mask.shape).masked_scatter_(mask.bool(), nonzero_data)


@operator
def constexpr_lut_to_sparse(
    indices_mask: Tensor, indices_nonzero_data: Tensor, lut: Tensor, vector_axis: int | None = None
) -> tuple[Tensor, Tensor]:
    indices = constexpr_sparse_to_dense(indices_nonzero_data, indices_mask)
    mask = indices_mask.repeat_interleave(lut.shape[-1], vector_axis or 0)
    return mask, constexpr_lut_to_dense(indices, lut, vector_axis=vector_axis)[mask.bool()]


@operator
def constexpr_sparse_blockwise_shift_scale(
    data_mask: Tensor, nonzero_data: Tensor, scale: Tensor, offset: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    data = constexpr_sparse_to_dense(nonzero_data, data_mask)
    return data_mask, constexpr_blockwise_shift_scale(data, scale, offset)[data_mask.bool()]
