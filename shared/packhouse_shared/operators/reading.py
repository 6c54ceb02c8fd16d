"""Reads the YAML that selective builds use, in each shape that PyTorch and ExecuTorch have given it."""

import json
import re
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any

from packhouse_shared.documents import (
    Document,
    Location,
    canonical_key,
    load_document,
    parse_document,
    suggestion,
)
from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.dumped import take_sections
from packhouse_shared.operators.kernels import parse_kernel_list
from packhouse_shared.operators.lists import (
    ALL_OVERLOADS,
    FLAG_KEYS,
    ROOT,
    TRAINING,
    OperatorList,
    Sets,
    base_name,
)
from packhouse_shared.operators.names import (
    IDENTIFIER,
    KERNEL_KEY,
    KERNEL_NAME,
    KERNEL_TAG,
    KERNEL_VARIANT,
    OPERATOR,
)
from packhouse_shared.operators.needs import Needs, PackageNeeds, Trace

MAX_LIST_BYTES = 64_000_000

_EVERY_FLAG = ROOT | TRAINING | ALL_OVERLOADS
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LIST_KEYS = (
    "operators", "kernel_metadata", "et_kernel_metadata", "custom_classes", "build_features", "debug_info",
    "include_all_operators", "include_all_non_op_selectives", "include_all_kernel_dtypes", "kernels",
)  # fmt: skip
_KINDS = {
    OPERATOR: "an operator; write it like aten::add.Tensor",
    IDENTIFIER: "a name of letters, digits and _",
    KERNEL_KEY: "a kernel key; write it like v1/6;0,1|6;0,1 or default",
    KERNEL_TAG: "a kernel tag",
    KERNEL_NAME: "an operator",
    KERNEL_VARIANT: "a version or a type",
}


def parse_lists(text: str, name: str) -> OperatorList | list[Needs]:
    """A finished list, or the models that a file describes."""
    if kernels := parse_kernel_list(text, name):
        return kernels
    if taken := take_sections(text):
        try:
            parsed = _Reader(parse_document(taken.rest, name)).read()
        except InputError:
            pass  # The whole text gives the right line numbers.
        else:
            if isinstance(parsed, OperatorList):
                return replace(parsed, **taken.sections)
    return _Reader(parse_document(_as_sequence(text), name)).read()


def parse_list(text: str, name: str) -> OperatorList:
    parsed = parse_lists(text, name)
    if isinstance(parsed, list):
        raise InputError(f"{name}: this describes models, and is not a finished operator list")
    return parsed


def _as_sequence(text: str) -> str:
    """Bare names, one a line or between commas, as apps log them, become YAML on the same lines."""
    lines = (re.findall(r"[^\s,;]+", line.partition("#")[0]) for line in text.split("\n"))
    rows, ahead = tee(lines)
    if not OPERATOR.fullmatch(next((words[0] for words in ahead if words), "")):
        return text
    return "[" + "\n".join("".join(f"{json.dumps(word)}," for word in words) for words in rows) + "]"


def read_dependencies(path: Path) -> dict[str, list[str]]:
    reader = _Reader(load_document(path, MAX_LIST_BYTES))
    edges: dict[str, set[str]] = {}
    if not isinstance(reader.document.data, list):
        raise reader.document.error((), "a dependency graph is a list of entries with `name` and `depends`")
    for index, item in enumerate(reader.document.data):
        entry = reader.mapping(item, (index,), ("name", "depends"))
        called = edges.setdefault(base_name(reader.text(entry.get("name"), (index, "name"))), set())
        for number, each in enumerate(reader.items(entry.get("depends"))):
            place = (index, "depends", number)
            name = reader.mapping(each, place).get("name") if isinstance(each, dict) else each
            called.add(base_name(reader.name(name, place, OPERATOR)))
    return {name: sorted(called) for name, called in edges.items()}


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document = document

    def read(self) -> OperatorList | list[Needs]:
        data = self.document.data
        if data is None:
            raise InputError(f"{self.document.name}: the file is empty")
        if isinstance(data, list):
            if not (data and isinstance(data[0], dict)):
                return self._plain(data, ())
            if {"depends", "name"} & self.mapping(data[0], (0,)).keys():
                raise self.document.error(
                    (), "this is a dependency graph, not a list; give it as --dependencies"
                )
            return [self._model(entry, (index,)) for index, entry in enumerate(data)]
        if not isinstance(data, dict):
            raise self.document.error((), "this is neither a package nor an operator list")
        keys = self.mapping(data, ()).keys()
        if "root_operators" in keys:
            return [self._model(data, ())]
        if "format" in keys and "operators" in keys:
            return [self._described(data)]
        return self._selection(data)

    def _plain(self, names: Any, at: Location) -> OperatorList:
        """PyTorch gives the names of a plain list every flag."""
        operators = dict.fromkeys(self.names(names, at, OPERATOR), _EVERY_FLAG)
        return OperatorList(operators, include_all_non_op_selectives=True)

    def _selection(self, data: Any) -> OperatorList:
        top = self.mapping(data, (), _LIST_KEYS)
        entries = top.get("operators") or {}
        if isinstance(entries, dict):
            operators = {
                self.name(name, ("operators", name), OPERATOR): self._flags(entry, ("operators", name))
                for name, entry in entries.items()
            }
            listed = OperatorList(operators)
        else:
            listed = self._plain(entries, ("operators",))
        everything = ("include_all_non_op_selectives", "include_all_kernel_dtypes")
        runtimes = tuple(name for name, row in FORMATS.items() if row.lists_kernels)
        kernels = self.mapping(top.get("kernels"), ("kernels",), runtimes)
        return OperatorList(
            kernels={
                each: self._sets(kernels, each, ("kernels",), KERNEL_NAME, KERNEL_VARIANT) for each in kernels
            },
            operators=listed.operators,
            kernel_metadata=self._sets(top, "kernel_metadata", (), KERNEL_TAG, IDENTIFIER),
            et_kernel_metadata=self._sets(top, "et_kernel_metadata", (), OPERATOR, KERNEL_KEY),
            custom_classes=frozenset(self._words(top, "custom_classes", ())),
            build_features=frozenset(self._words(top, "build_features", ())),
            include_all_operators=self._boolean(top, "include_all_operators", ()),
            include_all_non_op_selectives=listed.include_all_non_op_selectives
            or any(self._boolean(top, key, ()) for key in everything),
        )

    def _flags(self, value: Any, at: Location) -> int:
        entry = self.mapping(value, at, (*FLAG_KEYS, "debug_info", "name"))
        return sum(bit for key, bit in FLAG_KEYS.items() if self._boolean(entry, key, at, default=True))

    def _model(self, value: Any, at: Location) -> Needs:
        """An entry of `all_mobile_model_configs.yaml`."""
        entry = self.mapping(value, at)
        if "root_operators" not in entry:
            raise self.document.error((*at, "root_operators"), "this key is required")
        model = self.mapping(entry.get("model"), (*at, "model"))
        about = {
            key: self.text(each, (*at, "model", key)) for key, each in model.items() if isinstance(each, str)
        }
        trace = None
        if entry.get("traced_operators") is not None:
            backends = self._sets(entry, "traced_backends", at, IDENTIFIER, OPERATOR)
            traced = self.names(entry["traced_operators"], (*at, "traced_operators"), OPERATOR)
            unplaced = set(traced).difference(*backends.values())
            backends = {**backends, "CPU": backends.get("CPU", frozenset()) | unplaced}
            dtypes = self._sets(entry, "kernel_metadata", at, KERNEL_TAG, IDENTIFIER)
            trace = Trace(
                operators={backend: sorted(names) for backend, names in backends.items() if names},
                kernel_dtypes={tag: sorted(each) for tag, each in dtypes.items()} or None,
                build_features=self._words(entry, "build_features", at),
                traced_on=self.text(entry["traced_on"], (*at, "traced_on"))
                if entry.get("traced_on")
                else None,
            )
        return Needs(
            format="lite",
            name=about.get("name") or Path(self.document.name).stem,
            version=about.get("version"),
            asset=about.get("asset"),
            md5=about.get("md5_hash"),
            operators=self.names(entry["root_operators"], (*at, "root_operators"), OPERATOR),
            custom_classes=self._words(entry, "custom_classes", at),
            trace=trace,
            train=self._boolean(entry, "train", at),
        )

    def _described(self, data: Any) -> Needs:
        """What `ops list --json` printed."""
        from pydantic import RootModel

        from packhouse_shared.config.schema import validate

        named = Document(
            self.document.name, {"name": Path(self.document.name).stem} | data, self.document.lines
        )
        return Needs(**vars(validate(named, RootModel[PackageNeeds]).root))

    def mapping(self, value: Any, at: Location, known: tuple[str, ...] = ()) -> dict[str, Any]:
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise self.document.error(at, "expected keys and values")
        entries = {canonical_key(key): each for key, each in value.items()}
        for key in entries:
            if known and key not in known:
                raise self.document.error((*at, key), f"unknown key; {suggestion(key, known)}")
        return entries

    def items(self, value: Any) -> list[Any]:
        """A mapping gives its keys: PyTorch writes sets, and counts of operators, as mappings."""
        return [value] if isinstance(value, str) else [each for each in value or () if each is not None]

    def text(self, value: Any, at: Location) -> str:
        if not isinstance(value, str):
            raise self.document.error(at, "expected a name")
        return value.strip()

    def name(self, value: Any, at: Location, pattern: re.Pattern[str]) -> str:
        name = self.text(value, at)
        if not pattern.fullmatch(name):
            raise self.document.error(at, f"{name[:80]!r} is not {_KINDS[pattern]}")
        return name

    def names(self, value: Any, at: Location, pattern: re.Pattern[str]) -> list[str]:
        items = enumerate(self.items(value))
        return sorted(
            {
                self.name(each, (*at, each if isinstance(value, dict) else index), pattern)
                for index, each in items
            }
        )

    def _words(self, entry: dict[str, Any], key: str, at: Location) -> list[str]:
        return self.names(entry.get(key), (*at, key), IDENTIFIER)

    def _sets(
        self, entry: dict[str, Any], key: str, at: Location, keys: re.Pattern[str], values: re.Pattern[str]
    ) -> Sets:
        table = entry.get(key) or {}
        if not isinstance(table, dict):
            raise self.document.error((*at, key), "expected keys and values")
        return {
            self.name(name, (*at, key, name), keys): frozenset(self.names(each, (*at, key, name), values))
            for name, each in table.items()
        }

    def _boolean(self, entry: dict[str, Any], key: str, at: Location, default: bool = False) -> bool:
        value = entry.get(key)
        if value is None:
            return default
        if str(value).lower() not in _BOOLEANS:
            raise self.document.error((*at, key), f"expected true or false, not {str(value)[:60]!r}")
        return _BOOLEANS[value.lower()]
