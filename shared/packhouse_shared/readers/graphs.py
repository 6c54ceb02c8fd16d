"""What a format's reader provides, where its package is plain graphs of operators."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from packhouse_shared.formats import Format

# For each operator, what a runtime must hold of it: versions, which are numbers, and types.
Kernels = Mapping[str, frozenset[str]]
EVERY_TYPE = "every type"


class SavedTensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int | None]


class SavedMethod(NamedTuple):
    name: str
    inputs: list[SavedTensor]
    outputs: list[SavedTensor]


@dataclass
class SavedGraphs:
    methods: list[SavedMethod] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    kernels: dict[str, set[str]] = field(default_factory=dict)
    weight_bytes: Counter[str] = field(default_factory=Counter)
    metadata: Mapping[str, str | bytes] = field(default_factory=dict)
    min_os: str | None = None
    about: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add_call(self, operator: str, *needed: str) -> None:
        self.calls[operator] += 1
        self.kernels.setdefault(operator, set()).update(needed)


class Reader(Protocol):
    """A module. A format whose runtime is part of the system has only `read`."""

    def read(self, path: Path) -> SavedGraphs: ...

    def list_files(self, kernels: Kernels) -> dict[str, str]:
        """What a selective build of the runtime takes, by file name."""

    def parse_list(self, text: str, name: str) -> Kernels | None:
        """None for text that is no list of this format."""


def reader_of(row: Format) -> Reader:
    return cast(Reader, import_module(f"packhouse_shared.{row.reader}"))
