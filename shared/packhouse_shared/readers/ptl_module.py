"""What a PyTorch Mobile file holds: a zip of pickles up to bytecode 8, a FlatBuffer from bytecode 9."""

import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packhouse_shared.errors import InputError
from packhouse_shared.readers import inert_pickle
from packhouse_shared.readers.flatbuffer import Budget, Buffer, DamagedError, Table, mapped

_MAX_RECORD_BYTES = 64_000_000
_MAX_NAME = 512
_OWN_FILES = "packhouse_"
_CLASS_PREFIX = "__torch__.torch.classes."
_PICKLED_CLASS = re.compile(rb"c(__torch__\.torch\.classes\.\w{1,200})\n(\w{1,200})\n")
_FUNCTION_VALUE = 16


@dataclass
class Function:
    """Arguments and results go by name and TorchScript type; a .ptl stores no shapes."""

    qualified_name: str
    arguments: list[tuple[str, str]]
    results: list[str]


@dataclass
class Module:
    bytecode_version: int
    operator_version: int
    weight_bytes: int
    # The extra files that packhouse adds.
    extra_files: dict[str, bytes]
    functions: list[Function] = field(default_factory=list)
    # Every root operator, with the number of instructions that call it.
    operators: Counter[str] = field(default_factory=Counter)
    # Without their prefix: `quantized.LinearPackedParamsBase`.
    classes: set[str] = field(default_factory=set)

    @property
    def backends(self) -> list[str]:
        return sorted(name.partition(".")[2] for name in self.classes if name.startswith("__backends__."))

    @property
    def custom_classes(self) -> frozenset[str]:
        """As selective builds name them."""
        return frozenset(name.rpartition(".")[2] for name in self.classes)

    def add_calls(self, operators: list[tuple[str, str]], called: Iterable[int]) -> None:
        if any(len(name) + len(overload) > _MAX_NAME for name, overload in operators):
            raise DamagedError("an operator's name is too long")
        names = [f"{name}.{overload}" if overload else name for name, overload in operators]
        for name in set(names):
            if "::" not in name or not name.isprintable():
                raise DamagedError(f"{name[:60]!r} can't be the name of an operator")
            self.operators[name] += 0
        for index in called:
            if not 0 <= index < len(names):
                raise DamagedError(f"it calls operator {index}, but has {len(names)}")
            self.operators[names[index]] += 1

    def add_types(self, types: Iterable[str]) -> None:
        self.classes.update(
            name.removeprefix(_CLASS_PREFIX)
            for name in types
            if len(name) <= _MAX_NAME and name.startswith(_CLASS_PREFIX)
        )


def read_ptl(path: Path) -> Module:
    with mapped(path, "PyTorch Mobile file") as data:
        if data[4:8] == b"PTMF":
            return _read_flatbuffer(Buffer(data, 0, len(data), Budget(len(data))).root())
        if data[:2] != b"PK":
            raise InputError(f"{path}: not a PyTorch Mobile file: it is neither a zip nor a FlatBuffer")
        try:
            with zipfile.ZipFile(path) as archive:
                return _Archive(path, archive).read()
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
            raise DamagedError(f"its zip archive is cut short or corrupt ({error})") from None


def _read_flatbuffer(root: Table) -> Module:
    """Field numbers follow PyTorch's `mobile_bytecode.fbs`."""
    module = Module(
        bytecode_version=root.number(0, "I"),
        operator_version=root.number(10, "I"),
        weight_bytes=sum(storage.span(0)[1] for storage in root.tables(6)),
        extra_files={
            name: file.raw(1) for file in root.tables(1) if (name := file.text(0)).startswith(_OWN_FILES)
        },
    )
    module.add_types(kind.text(0) for kind in root.tables(7))
    for value in root.tables(4):
        if value.number(0, "B") != _FUNCTION_VALUE:
            continue
        function = value.required(1, "function")
        # An instruction is (opcode, count, operand), and opcodes 0 and 1 call an operator.
        instructions = struct.iter_unpack("<bxHi", function.raw(1, item_size=8))
        module.add_calls(
            [(entry.text(0), entry.text(1)) for entry in function.tables(2)],
            (operand for opcode, _, operand in instructions if opcode in (0, 1)),
        )
        module.add_types(function.texts(4))
        schema = function.table(6)
        arguments = [(entry.text(0), entry.text(1)) for entry in schema.tables(0)] if schema else []
        results = [entry.text(1) for entry in schema.tables(1)] if schema else []
        module.functions.append(Function(function.text(0), arguments[1:], results))
    return module


class _Archive:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._archive = archive
        # Every record is in one folder, named after the file as it was first saved.
        self._records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        self._bytes_left = _MAX_RECORD_BYTES

    def _record(self, name: str) -> bytes:
        info = self._records[name]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedError(f"{name} is compressed in a way that PyTorch can't read")
        self._bytes_left -= info.file_size
        if self._bytes_left < 0:
            raise DamagedError(f"with {name}, its code passes the limit of {_MAX_RECORD_BYTES:,} bytes")
        with self._archive.open(info) as file:
            return file.read(info.file_size)

    def read(self) -> Module:
        if "bytecode.pkl" not in self._records:
            raise InputError(f"{self._path}: it has no bytecode.pkl, so it is not a PyTorch Mobile file")
        bytecode = self._record("bytecode.pkl")
        self._budget = Budget(len(bytecode))
        entries = self._tuple(inert_pickle.load(bytecode, "bytecode.pkl"))
        # The first files carried no number.
        versioned = bool(entries) and type(entries[0]) is int
        module = Module(
            bytecode_version=entries[0] if versioned else 3,
            operator_version=self._operator_version(),
            weight_bytes=sum(
                info.file_size
                for name, info in self._records.items()
                if name.startswith(("data/", "constants/", "bytecode/"))
            ),
            extra_files={
                name.removeprefix("extra/"): self._record(name)
                for name in self._records
                if name.startswith(f"extra/{_OWN_FILES}")
            },
        )
        for entry in entries[versioned:]:
            self._add_function(module, entry)
        pickles = [self._record(name) for name in ("data.pkl", "constants.pkl") if name in self._records]
        for data in (bytecode, *pickles):
            module.add_types(b".".join(found.groups()).decode() for found in _PICKLED_CLASS.finditer(data))
        return module

    def _operator_version(self) -> int:
        name = next((name for name in (".data/version", "version") if name in self._records), None)
        text = self._record(name).strip() if name else b""
        if not text.isdigit() or len(text) > 9:
            raise DamagedError("its version record is missing or is not a number")
        return int(text)

    def _add_function(self, module: Module, entry: Any) -> None:
        name, code, *schema = self._tuple(entry, least=2)
        tables = self._fields(code)
        operators = [self._tuple(operator, least=2) for operator in self._tuple(tables.get("operators"))]
        instructions = [self._tuple(step, least=2) for step in self._tuple(tables.get("instructions"))]
        called = [step[1] for step in instructions if step[0] in ("OP", "OPN")]
        if any(type(index) is not int for index in called):
            raise DamagedError("an instruction's operand is not a number")
        module.add_calls([(self._text(each[0]), self._text(each[1])) for each in operators], called)
        module.add_types(kind for kind in self._tuple(tables.get("types", ())) if isinstance(kind, str))
        signature = self._fields(schema[0]) if schema else {}
        arguments, results = (
            [self._fields(each) for each in self._tuple(signature.get(side, ()))]
            for side in ("arguments", "returns")
        )
        module.functions.append(
            Function(
                self._text(name),
                [(self._text(each.get("name")), self._text(each.get("type"))) for each in arguments[1:]],
                [self._text(each.get("type")) for each in results],
            )
        )

    def _tuple(self, value: Any, least: int = 0) -> tuple[Any, ...]:
        if not isinstance(value, tuple) or len(value) < least:
            raise DamagedError("bytecode.pkl does not have the layout of mobile bytecode")
        self._budget.spend(1 + len(value))
        return value

    def _text(self, value: Any) -> str:
        if not isinstance(value, str):
            raise DamagedError("bytecode.pkl has something else where a name should be")
        self._budget.spend(len(value) // 32)
        return value

    def _fields(self, value: Any) -> dict[str, Any]:
        pairs = (self._tuple(pair, least=2) for pair in self._tuple(value))
        return {self._text(pair[0]): pair[1] for pair in pairs}
