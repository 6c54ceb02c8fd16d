"""Operators on bools and integers, for which runtimes have kernels only in other types."""

from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family(None)


@rewrites(aten.floor.default, aten.ceil.default, aten.round.default, aten.trunc.default)
def whole_already(x: Tensor) -> Tensor:
    if x.is_floating_point():
        raise Unsuited
    return x.clone()


def _register_through_integers(operator: Any, keeps_type: bool) -> None:
    @rewrites(operator)
    def through_integers(x: Tensor, *rest: Any) -> Any:
        if x.dtype != torch.bool:
            raise Unsuited
        result = operator(x.int(), *rest)
        return result.to(operator(x, *rest).dtype) if keeps_type else result


for _operator in (aten.amax.default, aten.amin.default, aten.maximum.default, aten.minimum.default):
    _register_through_integers(_operator, keeps_type=True)
for _operator in (aten.argmax.default, aten.argmin.default):
    _register_through_integers(_operator, keeps_type=False)


def _register_logic(operator: Any, function: Any) -> None:
    @rewrites(operator)
    def on_bools(x: Tensor, other: Any, *_: Any) -> Any:
        if torch.result_type(x, other) != torch.bool:
            raise Unsuited
        return function(x, other if isinstance(other, Tensor) else torch.full((), other, dtype=torch.bool))


for _operator in (aten.mul.Tensor, aten.bitwise_and.Scalar):
    _register_logic(_operator, torch.logical_and)
for _operator in (aten.add.Tensor, aten.bitwise_or.Scalar):
    _register_logic(_operator, torch.logical_or)
_register_logic(aten.bitwise_xor.Scalar, torch.logical_xor)


@rewrites(aten.argmin.default)
def argmin(x: Tensor, axis: int | None, keep: bool) -> Tensor:
    return (-x if x.is_floating_point() else -1 - x.long()).argmax(axis, keep)
