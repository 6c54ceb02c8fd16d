"""The values of the small constants that a program holds in its own text."""

import math
import struct
from typing import Any

from packhouse_shared.readers.mil.program import (
    Blob,
    Block,
    Constant,
    Operand,
    Operation,
    TensorType,
    Variable,
)

_LAYOUTS = {
    "bool": "?", "fp16": "e", "fp32": "f", "fp64": "d",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip


def inline_values(constant: Constant) -> list[Any] | None:
    """Flat, and as the constant's type stores them, so that text and protobuf agree."""
    if isinstance(constant.data, Blob):
        return None
    dtype = constant.type.dtype if isinstance(constant.type, TensorType) else ""
    if isinstance(constant.data, bytes):
        if dtype not in _LAYOUTS:
            return None
        return [value for (value,) in struct.iter_unpack(f"<{_LAYOUTS[dtype]}", constant.data)]
    if dtype in ("fp16", "fp32"):
        return [_stored(value, f"<{_LAYOUTS[dtype]}") for value in constant.data]
    return constant.data


def _stored(value: float, layout: str) -> float:
    try:
        return float(struct.unpack(layout, struct.pack(layout, value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


class Constants:
    def __init__(self, block: Block) -> None:
        self.producers: dict[Operand, Operation] = {
            variable: operation for operation in block.walk() for variable in operation.outputs
        }
        self._values: dict[Operand, list[Any] | None] = {}

    def is_constant(self, operand: Operand) -> bool:
        return isinstance(operand, Constant) or (
            operand in self.producers and self.producers[operand].is_constant
        )

    def values(self, operand: Operand) -> list[Any] | None:
        if operand not in self._values:
            source = operand
            if (
                isinstance(source, Variable)
                and source in self.producers
                and self.producers[source].type == "const"
            ):
                source = self.producers[source].inputs["val"][0]
            self._values[operand] = inline_values(source) if isinstance(source, Constant) else None
        return self._values[operand]

    def parameter(self, operation: Operation, name: str) -> list[Any] | None:
        operands = operation.inputs.get(name)
        return self.values(operands[0]) if operands else None

    def number(self, operation: Operation, name: str) -> float | None:
        match self.parameter(operation, name):
            case [int(value) | float(value)]:
                return value
        return None
