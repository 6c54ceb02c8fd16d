"""Decides where a run rounds."""

from typing import Any

import torch
from torch import Tensor

from packhouse_shared.readers.mil.program import Operation, TensorType, Type, Variable, is_float, tensor_of
from packhouse_workers.mil.values import store

_FP16_SMALLEST = 2.0**-24
_SMALL_CONSTANT = 400


class Precision:
    """Tracks values that skipped rounding, so that an fp16 operation still rounds them when it takes them."""

    def __init__(self, exact: bool, as_fp16: bool, keep_fp32: frozenset[str]) -> None:
        self._exact = exact
        self._as_fp16 = as_fp16
        self._keep_fp32 = keep_fp32
        self._unrounded: set[Variable] = set()
        self.rounds_outputs = not (exact or as_fp16)

    def rounds(self, operation: Operation) -> bool:
        if self._exact:
            return False
        if (
            self._keep_fp32
            and operation.type == "cast"
            and is_float(self._dtype(operation.outputs[0].type) or "")
        ):
            # A cast between floats is there for its neighbours, and goes away for those that stay in fp32.
            return False
        return self._keep_fp32.isdisjoint([operation.name, *(each.name for each in operation.outputs)])

    def enter(self, value: Any, variable: Variable) -> Any:
        return self.result(value, variable, rounded=self.rounds_outputs)

    def result(self, value: Any, variable: Variable, *, rounded: bool) -> Any:
        dtype = self._dtype(variable.type)
        if not isinstance(value, Tensor) or dtype is None:
            return value
        if not rounded and is_float(dtype):
            self._unrounded.add(variable)
        return store(value, dtype, rounded=rounded)

    def operand(self, value: Any, variable: Variable, *, rounded: bool) -> Any:
        if rounded and variable in self._unrounded:
            return store(value, self._dtype(variable.type) or "fp32")
        return value

    def constant(self, value: Any, type_: Type, *, rounded: bool) -> Any:
        dtype = self._dtype(type_)
        if not isinstance(value, Tensor) or dtype is None:
            return value
        if self._as_fp16 and rounded and value.dtype == torch.float32 and value.numel() < _SMALL_CONSTANT:
            # The converter doesn't let an epsilon round to zero.
            value = torch.where(value.abs() < _FP16_SMALLEST, value.sign() * _FP16_SMALLEST, value)
        return store(value, dtype, rounded=rounded)

    def _dtype(self, type_: Type) -> str | None:
        tensor: TensorType | None = tensor_of(type_)
        if tensor is None or tensor.dtype == "string":
            return None
        return "fp16" if self._as_fp16 and tensor.dtype == "fp32" else tensor.dtype
