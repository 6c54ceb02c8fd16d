"""The table of lowerings. Each takes a `Site` and its operator's arguments in schema order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree

from packhouse_workers.ir.annotations import IS_CONSTANT
from packhouse_workers.ir.nodes import arguments, value

# MIL's norms give no statistics.
_ONE_RESULT = (torch.ops.aten.native_layer_norm.default, torch.ops.aten.native_group_norm.default)
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    emit: Callable[..., Any]
    # Takes the same arguments, with fake tensors for nodes: whether MIL's operator covers them.
    when: Callable[..., Any] | None
    # The places of the arguments that MIL takes only as constants.
    constants: tuple[int, ...]


LOWERINGS: dict[Any, Lowering] = {}


def lowers(
    *operators: Any, when: Callable[..., Any] | None = None, constants: tuple[int, ...] = ()
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, when, constants)))
        return function

    return register


def accepts(node: Node) -> bool:
    lowering = LOWERINGS.get(node.target)
    if lowering is None or (node.target in _ONE_RESULT and any(user.args[1] for user in node.users)):
        return False
    given = arguments(node)
    fixed = pytree.tree_leaves([given[place] for place in lowering.constants])
    if any(isinstance(each, Node) and not IS_CONSTANT.of(each) for each in fixed):
        return False
    return lowering.when is None or bool(lowering.when(*map_aggregate(given, value)))
