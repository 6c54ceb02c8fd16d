"""Other spellings of operators that every target has. They change nothing, so they don't count as repairs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.ir.nodes import same_size
from packhouse_workers.repairs.rewrites.registry import Unsuited, family, require_static

aten, prims = torch.ops.aten, torch.ops.prims
rewrites = family(None)


def _register_fill(fill: float, from_shape: Any, like: Any, new: Any) -> None:
    rewrites(from_shape)(lambda shape, dtype, *_: torch.full(shape, fill, dtype=dtype or torch.float32))
    rewrites(like)(lambda x, dtype, *_: torch.full(x.shape, fill, dtype=dtype or x.dtype))
    rewrites(new)(lambda x, shape, dtype, *_: torch.full(shape, fill, dtype=dtype or x.dtype))


_register_fill(0, aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_register_fill(0, aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
_register_fill(1, aten.ones.default, aten.ones_like.default, aten.new_ones.default)
rewrites(aten.full_like.default)(lambda x, fill, dtype, *_: torch.full(x.shape, fill, dtype=dtype or x.dtype))
rewrites(aten.new_full.default)(
    lambda x, shape, fill, dtype, *_: torch.full(shape, fill, dtype=dtype or x.dtype)
)
rewrites(aten.fill.Scalar)(lambda x, fill: torch.full(x.shape, fill, dtype=x.dtype))
rewrites(aten.scalar_tensor.default)(
    lambda fill, dtype, *_: torch.full((), fill, dtype=dtype or torch.float32)
)
rewrites(aten.copy.default, aten.fill.Tensor)(lambda x, source, *_: source.to(x.dtype).expand(x.shape))
rewrites(aten.arange.default)(lambda end, dtype, *_: torch.arange(0, end, 1, dtype=dtype))
rewrites(aten.arange.start)(lambda start, end, dtype, *_: torch.arange(start, end, 1, dtype=dtype))
# A TorchScript trace has this one, whose further arguments only choose a GPU's kernel.
rewrites(aten._convolution.default)(lambda *arguments: aten.convolution.default(*arguments[:9]))
rewrites(aten.t.default)(lambda x: x.permute(list(range(x.dim()))[::-1]))
rewrites(aten.stack.default)(lambda tensors, axis: torch.cat([x.unsqueeze(axis) for x in tensors], axis))
rewrites(aten.unbind.int, aten.unbind_copy.int)(
    lambda x, axis: [x.select(axis, index) for index in range(x.shape[axis])]
)
rewrites(aten.rsub.Scalar, aten.rsub.Tensor)(lambda x, other, alpha: x * -alpha + other)
rewrites(aten.masked_fill.Scalar)(
    lambda x, mask, fill: torch.where(mask, torch.full((), fill, dtype=x.dtype), x)
)
rewrites(aten.masked_fill.Tensor)(lambda x, mask, fill: torch.where(mask, fill.to(x.dtype), x))
rewrites(aten.squeeze.default)(lambda x: x.reshape([size for size in x.shape if not same_size(size, 1)]))
rewrites(aten.silu.default)(lambda x: x * x.sigmoid())
rewrites(aten.dot.default, aten.mv.default)(lambda x, y: (x * y).sum(-1, dtype=x.dtype))
rewrites(aten.sum.default)(lambda x, dtype: x.reshape(-1).sum(0, dtype=dtype))
rewrites(aten.mean.default)(lambda x, dtype: x.reshape(-1).mean(0, dtype=dtype))
rewrites(aten.prod.default)(lambda x, dtype: x.reshape(-1).prod(0, dtype=dtype))
rewrites(aten._softmax.default)(lambda x, axis, _: x.reshape(x.shape or (1,)).softmax(axis).reshape(x.shape))
rewrites(aten.max.default)(lambda x: x.reshape(-1).amax(0))
rewrites(aten.min.default)(lambda x: x.reshape(-1).amin(0))
rewrites(aten.max.dim)(lambda x, axis, keep: (x.amax(axis, keep), x.argmax(axis, keep)))
rewrites(aten.min.dim)(lambda x, axis, keep: (x.amin(axis, keep), x.argmin(axis, keep)))
rewrites(aten.clamp_min.default, aten.clamp_min.Tensor)(lambda x, low: x.clamp(min=low))
rewrites(aten.clamp_max.default, aten.clamp_max.Tensor)(lambda x, high: x.clamp(max=high))
rewrites(aten.aminmax.default)(
    lambda x, axis, keep: [each(() if axis is None else axis, keep) for each in (x.amin, x.amax)]
)
rewrites(aten.masked_select.default)(
    lambda x, mask: aten.index(torch.broadcast_tensors(x, mask)[0], [torch.broadcast_tensors(x, mask)[1]])
)
rewrites(aten._unsafe_index.Tensor)(lambda x, indices: aten.index(x, indices))
rewrites(aten._unsafe_index_put.default)(lambda *given: aten.index_put(*given))


@rewrites(
    aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default, aten.split_with_sizes_copy.default
)
def split_with_sizes(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    return [aten.slice(x, axis, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@rewrites(aten.split.Tensor, aten.unsafe_split.Tensor, aten.split_copy.Tensor)
def split(x: Tensor, size: int, axis: int) -> list[Tensor]:
    require_static(x.shape[axis], size)
    return [aten.slice(x, axis, start, start + size) for start in range(0, x.shape[axis], size)]


@rewrites(aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default)
def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    if training and share:
        raise Unsuited
    return x.clone()


@rewrites(aten.rrelu.default)
def rrelu(x: Tensor, low: float, high: float, training: bool, _: Any) -> Tensor:
    if training:
        raise Unsuited
    return torch.nn.functional.leaky_relu(x, (low + high) / 2)


@rewrites(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def batch_norm(
    x: Tensor, gain: Any, shift: Any, mean: Any, variance: Any, training: bool, *rest: float
) -> Any:
    if training:
        raise Unsuited
    return aten._native_batch_norm_legit_no_training(x, gain, shift, mean, variance, *rest)


# PyTorch's decompositions end in these.
rewrites(prims.convert_element_type.default)(lambda x, dtype: x.to(dtype, copy=True))
rewrites(prims.transpose.default)(lambda x, order: x.permute(order))
rewrites(prims.rev.default)(lambda x, axes: x.flip(axes))
rewrites(prims.view_of.default)(lambda x: x.clone())
rewrites(prims.clone.default)(lambda x, *_: x.clone())
rewrites(prims.squeeze.default)(lambda x, axes: x.squeeze(axes))
rewrites(prims.split_dim.default)(lambda x, axis, outer: x.unflatten(axis, (outer, -1)))
rewrites(prims.collapse_view.default, prims.collapse.default)(lambda x, start, end: x.flatten(start, end))
rewrites(prims.iota.default)(
    lambda length, start, step, dtype, *_: torch.arange(start, start + length * step, step, dtype=dtype)
)
rewrites(prims.sum.default)(lambda x, axes, *_: x.sum(axes))
rewrites(prims.amax.default)(lambda x, axes, *_: x.amax(axes))
rewrites(prims.amin.default)(lambda x, axes, *_: x.amin(axes))
rewrites(prims.var.default)(lambda x, axes, correction, *_: x.var(axes, correction=correction))
rewrites(prims.prod.default)(
    lambda x, axes, *_: x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)
)
_SAME_NAMES = """add sub mul div pow neg abs sqrt rsqrt exp log where reshape cat round floor ceil sign
    signbit maximum minimum eq ne lt le gt ge reciprocal sin cos tanh erf log1p expm1"""
for _name in _SAME_NAMES.split():
    rewrites(getattr(prims, _name).default)(getattr(torch, _name))


@rewrites(prims.broadcast_in_dim.default)
def broadcast_in_dim(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)
