"""The table of lowerings. Each takes a `Site` and its operator's arguments in schema order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.fx import Node

from packhouse_workers.repairs.nodes import arguments, value

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    emit: Callable[..., Any]
    # Takes the same arguments, with fake tensors for nodes: whether MIL's operator covers them.
    when: Callable[..., Any] | None


LOWERINGS: dict[Any, Lowering] = {}


def lowers(*operators: Any, when: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, when)))
        return function

    return register


def accepts(node: Node) -> bool:
    from torch.fx.node import map_aggregate

    lowering = LOWERINGS.get(node.target)
    if lowering is None or lowering.when is None:
        return lowering is not None
    return bool(lowering.when(*map_aggregate(arguments(node), value)))
