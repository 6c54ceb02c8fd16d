"""Branches, loops, and the lists that loops fill."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.mil.registry import Call, operator

MAX_ITERATIONS = 1_000_000


@operator
def cond(call: Call, pred: bool) -> tuple[Any, ...]:
    return tuple(call.run_block(call.operation.blocks[0 if pred else 1], []))


@operator
def while_loop(call: Call, loop_vars: list[Any]) -> tuple[Any, ...]:
    condition, body = call.operation.blocks
    for _ in range(MAX_ITERATIONS):
        if not call.run_block(condition, loop_vars)[0]:
            return tuple(loop_vars)
        loop_vars = call.run_block(body, loop_vars)
    raise ValueError(f"it is still looping after {MAX_ITERATIONS:,} iterations")


@dataclass(frozen=True)
class TensorList:
    """Writing gives a new list, as an earlier one may still be read."""

    length: int
    growable: bool
    items: dict[int, Tensor]


@operator
def make_list(
    elem_shape: list[Any], init_length: int = 1, dynamic_length: bool = True, dtype: str = "fp32"
) -> TensorList:
    return TensorList(init_length, dynamic_length, {})


@operator
def list_length(ls: TensorList) -> Tensor:
    return torch.tensor(ls.length)


@operator
def list_write(ls: TensorList, index: int, value: Tensor) -> TensorList:
    return list_scatter(ls, [index], value.unsqueeze(0))


@operator
def list_scatter(ls: TensorList, indices: list[int], value: Tensor) -> TensorList:
    length = max([ls.length, *(index + 1 for index in indices)])
    if min(indices, default=0) < 0 or (length > ls.length and not ls.growable):
        raise ValueError(f"it writes to {indices} in a list of {ls.length}")
    return replace(ls, length=length, items=ls.items | dict(zip(indices, value, strict=True)))


def _element(ls: TensorList, index: int, declared: tuple[int | None, ...]) -> Tensor:
    """An element that was never written is zeros."""
    if not 0 <= index < ls.length:
        raise ValueError(f"it reads element {index} of a list of {ls.length}")
    if index in ls.items:
        return ls.items[index]
    shape = next((item.shape for item in ls.items.values()), declared)
    return torch.zeros([1 if size is None else size for size in shape])


@operator
def list_read(call: Call, ls: TensorList, index: int) -> Tensor:
    return _element(ls, index, call.declared_shape() or ())


@operator
def list_gather(call: Call, ls: TensorList, indices: list[int]) -> Tensor:
    return torch.stack([_element(ls, index, (call.declared_shape() or ())[1:]) for index in indices])
