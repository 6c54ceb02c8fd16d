"""The package formats. Each is a folder with `convert.py` and `run.py`, as `protocol.py` describes."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from packhouse_shared.readers.describe import package_format

if TYPE_CHECKING:
    from packhouse_workers.verify.runtime import Runtime


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    # Whether its converter can act on `Conversion.diagnose`.
    diagnoses: bool = False
    # Whether its converter has a DIALECT and a BOUNDARY, to which graphs are repaired.
    repairs_graphs: bool = False
    # Modules that a warm parent imports ahead of the converter.
    first: tuple[str, ...] = ()

    @property
    def converter(self) -> str:
        return f"{__name__}.{self.name}.convert"

    @property
    def converter_imports(self) -> list[str]:
        return [*self.first, self.converter]

    @property
    def runner(self) -> str:
        return f"{__name__}.{self.name}.run"


FORMATS = {
    each.name: each
    for each in (
        Format(
            "coreml",
            ".mlpackage",
            diagnoses=True,
            repairs_graphs=True,
            first=(f"{__name__}.coreml.quick_import",),
        ),
        Format("executorch", ".pte", diagnoses=True, repairs_graphs=True),
        Format("lite", ".ptl", diagnoses=True),
    )
}


def format_of(path: Path) -> Format:
    """By content, as files get renamed."""
    return FORMATS[package_format(path)]


def load_runtime(path: Path, format_name: str) -> "Runtime":
    runtime: Runtime = import_module(FORMATS[format_name].runner).load(path)
    return runtime
