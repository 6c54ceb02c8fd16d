"""A MIL program, the same whether it came from text or from protobuf."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from packhouse_shared.readers.flatbuffer import DamagedError

MAX_NESTING = 32
MAX_RANK = 32
MAX_ELEMENTS = 2**62

BITS = {
    "bool": 8, "string": 0,
    "fp8e4m3fn": 8, "fp8e5m2": 8, "fp16": 16, "bf16": 16, "fp32": 32, "fp64": 64,
    "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int64": 64,
    "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6,
    "uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64,
}  # fmt: skip


def ios_version(core_ml_version: int) -> int:
    """Core ML 5 came with iOS 15, and after iOS 18 came iOS 26."""
    return core_ml_version + (10 if core_ml_version < 9 else 17)


def is_float(dtype: str) -> bool:
    return dtype.startswith(("fp", "bf"))


def long_name(dtype: str) -> str:
    """MIL's name for a type, as PyTorch and NumPy spell it."""
    return dtype.replace("fp", "float").replace("bf16", "bfloat16")


@dataclass(frozen=True, slots=True)
class TensorType:
    """A scalar has the shape (). None is a size, or a whole shape, that only a run decides."""

    dtype: str
    shape: tuple[int | None, ...] | None = ()

    def __post_init__(self) -> None:
        if self.shape and len(self.shape) > MAX_RANK:
            raise DamagedError(f"a tensor has {len(self.shape)} dimensions; the limit is {MAX_RANK}")
        if self.shape and math.prod(size or 1 for size in self.shape) > MAX_ELEMENTS:
            raise DamagedError("a tensor has too many elements to count")

    @property
    def count(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(size or 0 for size in self.shape)

    @property
    def nbytes(self) -> int:
        return -(-(self.count or 0) * BITS[self.dtype] // 8)

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.dtype}[{sizes}]"


@dataclass(frozen=True, slots=True)
class Container:
    """A list, tuple, dict or state, with the types that it holds."""

    kind: str
    members: tuple["Type", ...]


Type = TensorType | Container


def tensor_of(type_: Type) -> TensorType | None:
    """The tensor itself, or the one that a state wraps."""
    if isinstance(type_, Container):
        return tensor_of(type_.members[0]) if type_.kind == "state" and type_.members else None
    return type_


@dataclass(frozen=True, slots=True)
class Blob:
    file: str
    offset: int


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    """A tensor's data is a flat list, little-endian bytes, or a place in a weight file."""

    type: Type
    data: list[Any] | bytes | Blob

    def __post_init__(self) -> None:
        if not isinstance(self.type, TensorType):
            return
        if self.type.count is None:
            raise DamagedError(f"a constant of type {self.type} has no fixed size")
        if isinstance(self.data, list) and len(self.data) != self.type.count:
            raise DamagedError(f"a constant of type {self.type} has {len(self.data):,} values")
        if isinstance(self.data, bytes) and len(self.data) != self.type.nbytes:
            raise DamagedError(f"a constant of type {self.type} has {len(self.data):,} bytes")
        if self.type.dtype == "string" and not isinstance(self.data, list):
            raise DamagedError("a string constant holds no text")


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Compared by identity, as blocks may reuse a name."""

    name: str
    type: Type


Operand = Variable | Constant


@dataclass(slots=True, eq=False)
class Operation:
    """The values of `const` and `constexpr_*` are always in `inputs`, wherever the file kept them."""

    type: str
    name: str
    inputs: dict[str, list[Operand]]
    outputs: list[Variable]
    blocks: list["Block"] = field(default_factory=list)

    @property
    def is_constant(self) -> bool:
        return self.type == "const" or self.type.startswith("constexpr_")

    @property
    def label(self) -> str:
        return f"{self.type} {self.outputs[0].name if self.outputs else self.name}".strip()

    def operands(self) -> Iterator[Operand]:
        for operands in self.inputs.values():
            yield from operands

    def reads(self) -> Iterator[Variable]:
        """Every variable that this operation or a block inside it uses."""
        yield from (operand for operand in self.operands() if isinstance(operand, Variable))
        for block in self.blocks:
            yield from block.outputs
            for operation in block.operations:
                yield from operation.reads()


@dataclass(slots=True, eq=False)
class Block:
    inputs: list[Variable]
    operations: list[Operation]
    outputs: list[Variable]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()

    def last_uses(self) -> list[list[Variable]]:
        """For each operation, the block's own variables that nothing needs after it."""
        last = {variable: 0 for variable in self.inputs if self.operations}
        for index, operation in enumerate(self.operations):
            last.update((variable, index) for variable in operation.reads() if variable in last)
            last.update((variable, index) for variable in operation.outputs)
        for variable in self.outputs:
            last.pop(variable, None)
        dying: list[list[Variable]] = [[] for _ in self.operations]
        for variable, index in last.items():
            dying[index].append(variable)
        return dying


@dataclass(slots=True)
class Definition:
    """A function as the program has it, before the model's description says more about its features."""

    opset: int
    block: Block
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Program:
    functions: dict[str, Definition]
    build_info: dict[str, str]


class Scope:
    """Resolves names while a program is read."""

    def __init__(self, outer: "Scope | None" = None) -> None:
        self._outer = outer
        self._variables: dict[str, Variable] = {}
        self.depth: int = outer.depth + 1 if outer else 0
        if self.depth > MAX_NESTING:
            raise DamagedError(f"blocks are nested over {MAX_NESTING} deep")

    def define(self, variables: list[Variable]) -> None:
        self._variables.update((variable.name, variable) for variable in variables)

    def find(self, name: str) -> Variable:
        if name in self._variables:
            return self._variables[name]
        if self._outer is None:
            raise DamagedError(f"{name[:80]!r} is used but never defined")
        return self._outer.find(name)


def make_operation(
    type_: str,
    inputs: dict[str, list[Operand]],
    attributes: dict[str, Constant],
    outputs: list[Variable],
    blocks: list[Block],
) -> Operation:
    named = attributes.pop("name", None)
    name = named.data[0] if named and isinstance(named.data, list) and named.data else None
    operation = Operation(type_, str(name or (outputs[0].name if outputs else "")), inputs, outputs, blocks)
    if operation.is_constant:
        inputs.update((key, [value]) for key, value in attributes.items())
        if not outputs:
            raise DamagedError(f"{type_} has no result")
    if type_ == "const":
        value = inputs.get("val")
        if not value or not isinstance(value[0], Constant) or len(outputs) != 1:
            raise DamagedError(f"the constant {outputs[0].name!r} has no value")
        operation.inputs = {"val": value[:1]}
    return operation
