"""Slices, gathers and scatters. An index that Core ML leaves undefined is an error here."""

import torch
from torch import Tensor

from packhouse_workers.mil.registry import Call, operator

_REDUCTIONS = {"add": "sum", "sub": "sum", "mul": "prod", "div": "prod", "max": "amax", "min": "amin"}


def _slices(
    x: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None,
    begin_mask: list[bool] | None,
    end_mask: list[bool] | None,
    squeeze_mask: list[bool] | None,
) -> tuple[list[int], tuple[int | slice, ...]]:
    """Torch has no negative steps: the axes to flip, then the index into the flipped tensor."""
    flipped: list[int] = []
    index: list[int | slice] = []
    for axis, size in enumerate(x.shape):
        first = None if begin_mask and begin_mask[axis] else begin[axis]
        if squeeze_mask and squeeze_mask[axis]:
            index.append(first or 0)
            continue
        last = None if end_mask and end_mask[axis] else end[axis]
        start, stop, step = slice(first, last, stride[axis] if stride else 1).indices(size)
        if step < 0:
            flipped.append(axis)
            start, stop, step = size - 1 - start, size - 1 - stop, -step
        index.append(slice(start, stop, step))
    return flipped, tuple(index)


@operator
def slice_by_index(
    x: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None = None,
    begin_mask: list[bool] | None = None,
    end_mask: list[bool] | None = None,
    squeeze_mask: list[bool] | None = None,
) -> Tensor:
    flipped, index = _slices(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    return (x.flip(flipped) if flipped else x)[index]


@operator
def slice_update(
    call: Call,
    x: Tensor,
    update: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None = None,
    begin_mask: list[bool] | None = None,
    end_mask: list[bool] | None = None,
    squeeze_mask: list[bool] | None = None,
) -> Tensor:
    flipped, index = _slices(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    result = x.flip(flipped) if flipped else x if call.may_overwrite else x.clone()
    if result[index].shape != update.shape:
        raise ValueError(
            f"the slice has the shape {list(result[index].shape)}, the update {list(update.shape)}"
        )
    result[index] = update
    return result.flip(flipped) if flipped else result


@operator
def slice_by_size(x: Tensor, begin: list[int], size: list[int]) -> Tensor:
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        start += x.shape[axis] if start < 0 else 0
        x = x.narrow(axis, start, x.shape[axis] - start if length == -1 else length)
    return x


def _checked(indices: Tensor, size: int, call: Call) -> Tensor:
    """Negative indices count from the end until iOS 17, and are undefined from then on."""
    lowest = 0 if call.opset >= 17 else -size
    outside = (indices < lowest) | (indices >= size)
    if outside.any():
        raise ValueError(f"the index {int(indices[outside][0])} is outside {lowest}..{size - 1}")
    return torch.where(indices < 0, indices + size, indices)


def _flat_index(indices: Tensor, sizes: torch.Size, call: Call) -> Tensor:
    flat = torch.zeros(indices.shape[:-1], dtype=torch.int64)
    for column, size in zip(indices.unbind(-1), sizes, strict=True):
        flat = flat * size + _checked(column, size, call)
    return flat


@operator
def gather(
    call: Call, x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    axis %= x.dim()
    indices = _checked(indices, x.shape[axis], call)
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    if not batch_dims:
        return x.index_select(axis, indices.flatten()).reshape(shape)
    rows = zip(x.flatten(0, batch_dims - 1), indices.flatten(0, batch_dims - 1), strict=True)
    return torch.stack([row.index_select(axis - batch_dims, own.flatten()) for row, own in rows]).reshape(
        shape
    )


@operator
def gather_along_axis(
    call: Call, x: Tensor, indices: Tensor, axis: int = 0, validate_indices: bool = False
) -> Tensor:
    return x.gather(axis, _checked(indices, x.shape[axis], call))


@operator
def gather_nd(
    call: Call, x: Tensor, indices: Tensor, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    last = batch_dims + indices.shape[-1]
    flat = _flat_index(indices, x.shape[batch_dims:last], call)
    return gather(call, x.flatten(batch_dims, last - 1), flat, batch_dims, batch_dims)


def _scattered(data: Tensor, axis: int, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    if indices.shape != updates.shape:
        raise ValueError(
            f"the indices select {list(indices.shape)}, but the updates are {list(updates.shape)}"
        )
    if mode == "update":
        return data.scatter(axis, indices, updates)
    if mode == "div":
        return data / torch.ones_like(data).scatter_reduce(axis, indices, updates, "prod")
    return data.scatter_reduce(axis, indices, -updates if mode == "sub" else updates, _REDUCTIONS[mode])


@operator
def scatter(
    call: Call,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    axis %= data.dim()
    shape = (*data.shape[:axis], indices.numel(), *data.shape[axis + 1 :])
    spread = _checked(indices, data.shape[axis], call).reshape(-1, *[1] * (data.dim() - axis - 1))
    return _scattered(data, axis, spread.expand(shape), updates.reshape(shape), mode)


@operator
def scatter_along_axis(
    call: Call,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    return _scattered(data, axis, _checked(indices, data.shape[axis], call), updates, mode)


@operator
def scatter_nd(
    call: Call,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    depth = indices.shape[-1]
    flat = _flat_index(indices, data.shape[:depth], call)
    return scatter(call, data.flatten(0, depth - 1), flat, updates, 0, mode).reshape(data.shape)
