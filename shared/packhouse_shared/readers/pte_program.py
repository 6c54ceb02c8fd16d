"""What an ExecuTorch program holds. Field numbers follow its schema, `program.fbs` (ET12)."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from packhouse_shared.errors import InputError
from packhouse_shared.readers.flatbuffer import Budget, Buffer, DamagedError, Table, mapped
from packhouse_shared.readers.scalar_types import SCALAR_TYPES

_MAX_RANK = 64
_MAX_NAME = 512
_NULL, _INT, _BOOL, _DOUBLE, _TENSOR, _STRING = range(1, 7)
_TENSOR_LIST, _OPTIONAL_TENSOR_LIST = 10, 11
_KIND_NAMES = (
    "none", "int", "bool", "float", "tensor", "str", "int[]", "float[]", "bool[]", "tensor[]", "tensor?[]",
)  # fmt: skip
_KERNEL_CALL, _DELEGATE_CALL, _LAST_INSTRUCTION = 1, 2, 5

Constant = int | bool | float | str | None


@dataclass(frozen=True)
class Span:
    """Bytes that stay in the file until they are wanted."""

    path: Path
    offset: int
    size: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass(frozen=True)
class Value:
    """A method's input or output. One that is no tensor has its kind as `dtype`, and its `constant`."""

    dtype: str
    # The upper bounds, where `dynamic`.
    shape: tuple[int, ...] = ()
    is_tensor: bool = False
    dynamic: bool = False
    constant: Constant = None


@dataclass(frozen=True)
class Delegate:
    backend: str
    compile_specs: dict[str, bytes]
    span: Span
    calls: int

    @property
    def payload(self) -> bytes:
        return self.span.read()


@dataclass(frozen=True)
class Method:
    name: str
    inputs: list[Value]
    outputs: list[Value]
    delegates: list[Delegate]
    kernel_calls: Counter[str]
    # Every operator that the runtime looks up, with the dtypes and dim orders of its calls.
    kernel_keys: dict[str, set[str]]
    planned_memory_bytes: int
    # What a method that takes nothing and runs nothing returns; None for any other method.
    constants: list[Constant] | None


@dataclass
class Program:
    methods: list[Method] = field(default_factory=list)
    named_data: dict[str, Span] = field(default_factory=dict)
    # Tensors outside delegates: those stored in this file, and those in a .ptd file, by name.
    constant_bytes: int = 0
    external_tensors: dict[str, int] = field(default_factory=dict)
    bundled: bool = False

    @property
    def operators(self) -> dict[str, list[str]]:
        keys: dict[str, set[str]] = {}
        for method in self.methods:
            for name, used in method.kernel_keys.items():
                keys.setdefault(name, set()).update(used)
        return {name: sorted(keys[name]) for name in sorted(keys)}

    @property
    def delegates(self) -> list[Delegate]:
        return [delegate for method in self.methods for delegate in method.delegates]

    @property
    def backends(self) -> list[str]:
        return sorted({delegate.backend for delegate in self.delegates})

    def constant(self, method_name: str) -> Constant:
        """The one value of a constant method, or None where there is no such method."""
        values = next((method.constants for method in self.methods if method.name == method_name), None)
        return values[0] if values else None


def read_pte(path: Path) -> Program:
    """Reads a .pte file, or the program inside a bundled .bpte file."""
    with mapped(path, "ExecuTorch program") as data:
        buffer = Buffer(data, 0, len(data), Budget(len(data)))
        bundled = buffer.identifier.startswith(b"BP")
        if bundled:
            if buffer.identifier != b"BP08":
                raise InputError(f"{path}: only bundled programs of version BP08 can be read")
            start, size = buffer.root().span(2)
            buffer = Buffer(data, start, start + size, buffer.budget)
        _check_identifier(path, buffer.identifier)
        return _Reader(path, buffer, Program(bundled=bundled)).read()


def _check_identifier(path: Path, identifier: bytes) -> None:
    if identifier.startswith(b"FT"):
        raise InputError(f"{path}: this is a .ptd file, which holds only weights; give its .pte file")
    if not (identifier.startswith(b"ET") and identifier[2:].isdigit()):
        raise InputError(f"{path}: not an ExecuTorch program: bytes 4 to 8 should be ET12")
    if identifier != b"ET12":
        raise InputError(
            f"{path}: an ExecuTorch program of version {identifier.decode()}; only ET12 is known"
        )


def _name(text: str, what: str) -> str:
    if not text or len(text) > _MAX_NAME or not text.isprintable():
        raise DamagedError(f"{text[:60]!r} can't be the name of {what}")
    return text


class _Reader:
    def __init__(self, path: Path, buffer: Buffer, program: Program) -> None:
        self._path = path
        self._buffer = buffer
        self._program = program
        self._root = buffer.root()
        self._segments = self._read_segments()
        self._stored: dict[tuple[bool, int], int] = {}

    def read(self) -> Program:
        program = self._program
        program.methods = [self._method(plan) for plan in self._root.tables(1)]
        if not program.methods:
            raise DamagedError("it has no methods")
        program.named_data = {
            entry.text(0): self._segment(entry.number(1, "I")) for entry in self._root.tables(7)
        }
        # A tied table is both a constant and a delegate's named data, in the same bytes.
        constants = self._root.table(5)
        place = (
            self._segment(constants.number(0, "I"))
            if constants and self._segments
            else Span(self._path, 0, 0)
        )
        shared = {
            span for span in program.named_data.values() if 0 <= span.offset - place.offset < place.size
        }
        program.constant_bytes = max(sum(self._stored.values()) - sum(span.size for span in shared), 0)
        if program.constant_bytes > self._buffer.end:
            raise DamagedError("its constant tensors are larger than the file")
        return program

    def _read_segments(self) -> list[Span]:
        buffer = self._buffer
        base = 0
        if buffer.unpack("4s", buffer.start + 8)[0] == b"eh00":
            program_size, base = buffer.unpack("QQ", buffer.start + 16)
            self._check_within(buffer.start + program_size)
        segments = []
        for entry in self._root.tables(4):
            span = Span(self._path, buffer.start + base + entry.number(0, "Q"), entry.number(1, "Q"))
            if span.size:
                if not base:
                    raise DamagedError("it has data segments, but no header that says where they start")
                self._check_within(span.offset + span.size)
            segments.append(span if span.size else Span(self._path, 0, 0))
        return segments

    def _check_within(self, end: int) -> None:
        if end > self._buffer.end:
            raise DamagedError(f"it is cut short: it needs {end:,} bytes and has {self._buffer.end:,}")

    def _segment(self, index: int) -> Span:
        if index >= len(self._segments):
            raise DamagedError(f"it refers to segment {index}, but has {len(self._segments)}")
        return self._segments[index]

    def _method(self, plan: Table) -> Method:
        values = _Values(plan, self._buffer.budget)
        self._count_weights(values)
        operators = [
            _name(".".join(filter(None, (entry.text(0), entry.text(1)))), "an operator")
            for entry in plan.tables(6)
        ]
        delegates = plan.tables(7)
        keys: dict[str, set[str]] = {name: set() for name in operators}
        kernel_calls: Counter[str] = Counter()
        delegate_calls: Counter[int] = Counter()
        instructions = [instruction for chain in plan.tables(5) for instruction in chain.tables(2)]
        for instruction in instructions:
            kind = instruction.number(0, "B")
            if not _KERNEL_CALL <= kind <= _LAST_INSTRUCTION:
                raise DamagedError(f"the instruction at byte {instruction.position:,} is of no known kind")
            if kind > _DELEGATE_CALL:
                continue
            call = instruction.required(1, "arguments")
            index = call.number(0, "i")
            what, known = ("operator", operators) if kind == _KERNEL_CALL else ("delegate", delegates)
            if not 0 <= index < len(known):
                raise DamagedError(f"it calls {what} {index}, but has {len(known)}")
            if kind == _KERNEL_CALL:
                kernel_calls[operators[index]] += 1
                keys[operators[index]].add(values.kernel_key(call.numbers(1, "i")))
            else:
                delegate_calls[index] += 1
        inputs, outputs = ([values.describe(index) for index in plan.numbers(side, "i")] for side in (3, 4))
        constant = not inputs and not instructions
        return Method(
            name=_name(plan.text(0), "a method"),
            inputs=inputs,
            outputs=outputs,
            delegates=[self._delegate(entry, delegate_calls[index]) for index, entry in enumerate(delegates)],
            kernel_calls=kernel_calls,
            kernel_keys=keys,
            # The first size is reserved.
            planned_memory_bytes=sum(plan.numbers(8, "q")[1:]),
            constants=[value.constant for value in outputs] if constant else None,
        )

    def _count_weights(self, values: "_Values") -> None:
        for tensor, value in values.tensors.values():
            size = math.prod(value.shape) * SCALAR_TYPES[tensor.number(0, "b")].size
            extra = tensor.table(9)
            if extra and extra.number(2, "b") == 1:
                self._program.external_tensors[extra.text(1)] = size
            elif index := tensor.number(5, "I"):
                # A tensor with planned memory is state, whose first value is numbered apart from constants.
                self._stored[tensor.table(6) is not None, index] = size

    def _delegate(self, entry: Table, calls: int) -> Delegate:
        reference = entry.required(1, "delegate data")
        index = reference.number(1, "I")
        if reference.number(0, "b"):
            span = self._segment(index)
        else:
            span = Span(self._path, *self._root.table_at(3, index, "delegate data").span(0))
        specs = {spec.text(0): spec.raw(1) for spec in entry.tables(2)}
        return Delegate(_name(entry.text(0), "a backend"), specs, span, calls)


class _Values:
    """A method's table of values, which instructions refer to by index."""

    def __init__(self, plan: Table, budget: Budget) -> None:
        self._budget = budget
        self._entries = plan.tables(2)
        self._kinds = [entry.number(0, "B") for entry in self._entries]
        self.tensors: dict[int, tuple[Table, Value]] = {}
        self._key_parts: dict[int, str] = {}
        for index, kind in enumerate(self._kinds):
            if not _NULL <= kind <= _OPTIONAL_TENSOR_LIST:
                raise DamagedError(f"value {index} is of no known kind")
            if kind == _TENSOR:
                self._read_tensor(index)

    def _read_tensor(self, index: int) -> None:
        tensor = self._entries[index].required(1, "tensor")
        code, shape, order = tensor.number(0, "b"), tensor.numbers(2, "i"), tensor.raw(3)
        if code not in SCALAR_TYPES:
            raise DamagedError(f"value {index} has the unknown element type {code}")
        if max(len(shape), len(order)) > _MAX_RANK or min(shape, default=0) < 0:
            raise DamagedError(f"value {index} has an impossible shape")
        value = Value(SCALAR_TYPES[code].name, shape, is_tensor=True, dynamic=bool(tensor.number(8, "b")))
        self.tensors[index] = tensor, value
        self._key_parts[index] = f"{code};{','.join(map(str, order))}"

    def _kind(self, index: int) -> int:
        if not 0 <= index < len(self._kinds):
            raise DamagedError(f"it refers to value {index}, but has {len(self._kinds)}")
        return int(self._kinds[index])

    def describe(self, index: int) -> Value:
        kind = self._kind(index)
        if kind == _TENSOR:
            self._budget.spend(len(self.tensors[index][1].shape) + 4)
            return self.tensors[index][1]
        body = self._entries[index].required(1, "value")
        constant: Constant = None
        if kind == _STRING:
            constant = body.text(0)
        elif kind in (_INT, _BOOL, _DOUBLE):
            code, cast = {_INT: ("q", int), _BOOL: ("?", bool), _DOUBLE: ("d", float)}[kind]
            constant = cast(body.number(0, code))
        return Value(_KIND_NAMES[kind - 1], constant=constant)

    def kernel_key(self, arguments: tuple[int, ...]) -> str:
        """As ExecuTorch's own tool writes it: a list of tensors counts as its first tensor."""
        parts = []
        for index in arguments:
            if self._kind(index) in (_TENSOR_LIST, _OPTIONAL_TENSOR_LIST):
                items = self._entries[index].required(1, "list").numbers(0, "i")
                index = next((item for item in items if item in self.tensors), index)
            if index in self.tensors:
                parts.append(self._key_parts[index])
                self._budget.spend(len(parts[-1]) // 8)
        return "v1/" + "|".join(parts) if parts else "v1"
