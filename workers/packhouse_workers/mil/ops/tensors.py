"""Operators that make, sort or search tensors."""

from typing import Any

import torch
from torch import Tensor

from packhouse_workers.mil.registry import operator


@operator
def const(val: Any) -> Any:
    return val


@operator
def shape(x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int64)


@operator
def fill(shape: list[int], value: Tensor | None = None) -> Tensor:
    return torch.zeros(shape) if value is None else value.reshape(()).expand(shape)


@operator
def fill_like(ref_tensor: Tensor, value: Tensor | None = None) -> Tensor:
    return fill(list(ref_tensor.shape), value)


@operator
def range_1d(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    count = max(0, int(torch.ceil((end - start).double() / step)))
    return start.reshape(()) + step.reshape(()) * torch.arange(count)


@operator
def one_hot(
    indices: Tensor,
    one_hot_vector_size: int,
    axis: int = -1,
    on_value: Tensor | None = None,
    off_value: Tensor | None = None,
) -> Tensor:
    hot = (indices.unsqueeze(-1) == torch.arange(one_hot_vector_size)).movedim(-1, axis)
    on, off = (
        torch.tensor(1) if on_value is None else on_value,
        torch.tensor(0) if off_value is None else off_value,
    )
    return torch.where(hot, on, off)


@operator
def band_part(x: Tensor, lower: int = -1, upper: int = -1) -> Tensor:
    x = x if lower < 0 else x.triu(-lower)
    return x if upper < 0 else x.tril(upper)


@operator
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero()


@operator
def argsort(x: Tensor, axis: int = -1, ascending: bool = False) -> Tensor:
    return x.argsort(dim=axis, descending=not ascending, stable=True)


@operator
def topk(
    x: Tensor,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> tuple[Tensor, Tensor]:
    indices = argsort(x, axis, ascending).narrow(axis, 0, k)
    return x.gather(axis, indices), indices


@operator
def classify(probabilities: Tensor, classes: Any) -> tuple[Tensor, Tensor]:
    """Core ML gives a label and a dictionary. Here they are the label's index and the scores."""
    if probabilities.numel() != len(classes):
        raise ValueError(f"it has {probabilities.numel()} scores for {len(classes)} classes")
    return probabilities.argmax(), probabilities
