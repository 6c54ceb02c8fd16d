"""Keeps a model's state in Core ML's, which is fp16, starts at zero, and must be a multiple of 32 wide."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var, types

from packhouse_shared.readers.mil.rules.patterns import STATE_WIDTH
from packhouse_workers.formats.coreml.site import cast, nowhere

# fp16 holds whole numbers up to 2^11, so wider numbers are kept as digits of these values.
_DIGITS = {"int32": (2**22, 2**11, 1), "fp32": (2.0**22, 2.0**11, 1.0, 2.0**-11, 2.0**-22), "fp16": (1.0,)}
_NUMPY: dict[str, Any] = {"int32": np.int32, "fp32": np.float32, "fp16": np.float16}


class State:
    """Its digits lie side by side along the last axis, each as the difference from its initial value."""

    def __init__(self, initial: torch.Tensor, needs_fp32: bool) -> None:
        is_narrow = initial.is_floating_point() or initial.element_size() == 1
        self.kind = "fp32" if needs_fp32 else "fp16" if is_narrow else "int32"
        self._initial = initial
        self._digits: list[Any] = list(map(_NUMPY[self.kind], _DIGITS[self.kind]))
        *leading, self._width = initial.shape or (1,)
        self._used = self._width * len(self._digits)
        self._spare = -self._used % STATE_WIDTH
        self.placeholder = mb.state_tensor_placeholder((*leading, self._used + self._spare), dtype=types.fp16)

    def read(self, state: Var) -> Var:
        held = mb.read_state(input=state)
        if self._spare:
            held = mb.slice_by_size(x=held, begin=[0] * held.rank, size=[*held.shape[:-1], self._used])
        if self._initial.any():
            held = mb.add(x=held, y=self._start())
        if self.kind != "fp16":
            parts = mb.split(x=cast(held, self.kind), num_splits=len(self._digits), axis=-1)
            terms = [mb.mul(x=part, y=digit) for part, digit in zip(parts, self._digits, strict=True)]
            held = reduce(lambda x, y: mb.add(x=x, y=y), terms[::-1])
        return held if self._initial.dim() else mb.squeeze(x=held)

    def write(self, state: Var, update: Var) -> None:
        held = self._in_digits(update)
        if self._initial.any():
            held = mb.sub(x=held, y=self._start())
        if self._spare:
            held = mb.pad(x=held, pad=[0, self._spare], constant_val=np.float16(0))
        if update.val is not None:
            # Device rule constant-state.
            held = mb.add(x=cast(nowhere(mb.read_state(input=state)), "fp16"), y=held)
        mb.coreml_update_state(state=state, value=held)

    def _start(self) -> Any:
        return self._in_digits(mb.const(val=self._initial.double().numpy().astype(_NUMPY[self.kind]))).val

    def _in_digits(self, number: Var) -> Var:
        rest = number if number.rank else mb.expand_dims(x=number, axes=[0])
        if self.kind == "fp16":
            return rest
        parts = []
        for digit in self._digits[:-1]:
            if self.kind == "int32":
                parts.append(mb.floor_div(x=rest, y=digit))
            else:
                # To the nearest, so that a small negative number keeps its precision.
                parts.append(mb.floor(x=mb.add(x=mb.real_div(x=rest, y=digit), y=np.float32(0.5))))
            rest = mb.sub(x=rest, y=mb.mul(x=parts[-1], y=digit))
        parts.append(rest if self.kind == "int32" else mb.real_div(x=rest, y=self._digits[-1]))
        return cast(mb.concat(values=parts, axis=-1), "fp16")
