"""The package formats. Each folder's `backend.py` writes a package, and its `run.py` loads one.

They are apart, and imported only when asked for, so that verification never has a converter at hand.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from packhouse_shared.config import Target
    from packhouse_workers.formats.backend import AnyBackend
    from packhouse_workers.ir.folder import CaptureIndex
    from packhouse_workers.verify.runtime import Runtime


class _BackendModule(Protocol):
    def choose(self, target: "Target", index: "CaptureIndex") -> "type[AnyBackend]": ...


class _RuntimeModule(Protocol):
    def load(self, path: Path) -> "Runtime": ...


def backend_module(format_name: str) -> str:
    return f"{__name__}.{format_name}.backend"


def runtime_module(format_name: str) -> str:
    return f"{__name__}.{format_name}.run"


def backend_for(target: "Target", index: "CaptureIndex") -> "type[AnyBackend]":
    return cast(_BackendModule, import_module(backend_module(target.format))).choose(target, index)


def load_runtime(path: Path, format_name: str) -> "Runtime":
    return cast(_RuntimeModule, import_module(runtime_module(format_name))).load(path)
