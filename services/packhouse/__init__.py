"""What people and pipelines talk to: the command line, the client and the API."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packhouse.local import build

__all__ = ["build"]


def __getattr__(name: str) -> Callable[..., object]:
    """`build` needs the worker extra, which the client and the API do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found: Callable[..., object] = getattr(import_module("packhouse.local"), name)
    return found
