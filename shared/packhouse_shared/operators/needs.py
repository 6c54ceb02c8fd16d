"""What one model asks of a runtime."""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, OPERATOR_LIST, FormatName
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.names import (
    IDENTIFIER,
    KERNEL_KEY,
    KERNEL_NAME,
    KERNEL_TAG,
    KERNEL_VARIANT,
    OPERATOR,
    check_names,
)
from packhouse_shared.operators.versions import ios_release, release

# A .ptl that packhouse made keeps its `Trace` as JSON in an extra file of this name.
TRACE_KEY = "packhouse_trace"


@dataclass(frozen=True)
class Trace:
    """What PyTorch's dispatcher was seen to run."""

    # By backend.
    operators: dict[str, list[str]]
    # The dtypes of each kernel tag. None where the tracer couldn't see them, which selects them all.
    kernel_dtypes: dict[str, list[str]] | None = None
    build_features: list[str] = field(default_factory=list)
    # "worker" says that a phone may dispatch otherwise.
    traced_on: str | None = None

    def __post_init__(self) -> None:
        check_names(self.operators, IDENTIFIER, "a backend")
        check_names(self.all_operators, OPERATOR, "an operator")
        check_names(self.build_features, IDENTIFIER, "a build feature")
        for tag, dtypes in (self.kernel_dtypes or {}).items():
            check_names([tag], KERNEL_TAG, "a kernel tag")
            check_names(dtypes, IDENTIFIER, "a dtype")

    @property
    def all_operators(self) -> set[str]:
        return {name for names in self.operators.values() for name in names}

    @classmethod
    def from_json(cls, text: bytes) -> "Trace":
        try:
            data = json.loads(text)
            return cls(
                data["operators"], data["kernel_dtypes"], data["build_features"], str(data["traced_on"])
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise InputError(f"its {TRACE_KEY} record is damaged") from None


@dataclass(frozen=True)
class PackageNeeds:
    """What `ops list --json` prints."""

    format: FormatName
    name: str
    # The root operators: those that the file itself calls.
    operators: list[str]
    version: str | None = None
    # The file's name, and its MD5 as PyTorch's tools record it.
    asset: str | None = None
    md5: str | None = None
    backends: list[str] = field(default_factory=list)

    # For each operator: ExecuTorch's kernel keys, or another runtime's versions and types.
    kernel_keys: dict[str, list[str]] = field(default_factory=dict)
    # The runtime's release that verified it. A package doesn't say; its manifest does.
    exporter_version: str | None = None

    # PyTorch Mobile.
    bytecode_version: int | None = None
    operator_version: int | None = None
    custom_classes: list[str] = field(default_factory=list)
    trace: Trace | None = None
    train: bool = False

    # Where the system runs it: the oldest that has the program's opset, as `ios17`.
    min_os: str | None = None

    def __post_init__(self) -> None:
        is_pytorchs = FORMATS[self.format].operator_list == OPERATOR_LIST
        names, keys = (OPERATOR, KERNEL_KEY) if is_pytorchs else (KERNEL_NAME, KERNEL_VARIANT)
        check_names([*self.operators, *self.kernel_keys], names, "an operator")
        check_names((key for each in self.kernel_keys.values() for key in each), keys, "a kernel key")
        if self.exporter_version:
            release(self.exporter_version)
        if self.min_os:
            ios_release(self.min_os)
        check_names(self.backends, IDENTIFIER, "a backend")
        check_names(self.custom_classes, IDENTIFIER, "a custom class")

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    def to_json(self) -> dict[str, Any]:
        """Leaves out what doesn't apply, but for `operators`."""
        data = {each.name: getattr(self, each.name) for each in fields(PackageNeeds)}
        data["trace"] = self.trace and vars(self.trace)
        return {key: value for key, value in data.items() if value or key == "operators"}


@dataclass(frozen=True)
class Needs(PackageNeeds):
    # Where the source was a finished list, not a model: that list, which is merged as it is.
    listed: OperatorList | None = None
