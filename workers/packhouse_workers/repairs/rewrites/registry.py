"""The table of rewrites."""

from collections.abc import Callable
from typing import Any, TypeVar

from packhouse_workers.ir.nodes import is_static, overloads

Function = TypeVar("Function", bound=Callable[..., Any])

# For each operator, in the order to try: the repair's name, and the function.
REWRITES: dict[Any, list[tuple[str | None, Callable[..., Any]]]] = {}


class Unsuited(Exception):
    """A rewrite doesn't cover these arguments."""


def require_static(*values: Any) -> None:
    if not is_static(*values):
        raise Unsuited


def family(repair: str | None) -> Callable[..., Callable[[Function], Function]]:
    """A decorator that registers rewrites under one repair's name."""

    def rewrites(*operators: Any) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for operator in overloads(*operators):
                REWRITES.setdefault(operator, []).append((repair, function))
            return function

        return register

    return rewrites
