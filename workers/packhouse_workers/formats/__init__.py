"""The package formats. Each folder's `backend.py` writes a package, and its `run.py` loads one.

They are apart, and imported only when asked for, so that verification never has a converter at hand.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from packhouse_shared.installs import require_format

if TYPE_CHECKING:
    from packhouse_shared.config import Target
    from packhouse_workers.formats.backend import AnyBackend
    from packhouse_workers.ir.folder import CaptureIndex
    from packhouse_workers.verify.runtime import Runtime


class _BackendModule(Protocol):
    def choose(self, target: "Target", index: "CaptureIndex") -> "type[AnyBackend]": ...


class _RuntimeModule(Protocol):
    def load(self, path: Path) -> "Runtime": ...

    def load_bare(self, path: Path) -> object:
        """Only what an app would do, for timing. `load` also parses the file, and may load lazily."""


def backend_module(format_name: str) -> str:
    return f"{__name__}.{format_name}.backend"


def runtime_module(format_name: str) -> str:
    return f"{__name__}.{format_name}.run"


def backend_for(target: "Target", index: "CaptureIndex") -> "type[AnyBackend]":
    return cast(_BackendModule, import_module(backend_module(target.format))).choose(target, index)


def load_runtime(path: Path, format_name: str) -> "Runtime":
    return runtime_for(format_name).load(path)


def runtime_for(format_name: str) -> _RuntimeModule:
    require_format(format_name)
    return cast(_RuntimeModule, import_module(runtime_module(format_name)))
