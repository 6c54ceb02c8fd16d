"""Questions about one node of a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from packhouse_workers.capture.operators import describe

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value(argument: Any) -> Any:
    """A node's shape and type as a fake tensor; anything else as it is."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def tensors_in(values: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(pytree.tree_map(value, values))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def tensors_of(node: Node) -> list[torch.Tensor]:
    """What it takes and gives."""
    return tensors_in([node, *node.all_input_nodes])


def is_static(*values: Any) -> bool:
    leaves = pytree.tree_leaves(pytree.tree_map(value, values))
    sizes = (size for leaf in leaves for size in (leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]))
    return not any(isinstance(size, SYMBOLIC) for size in sizes)


def arguments(node: Node) -> list[Any]:
    """Every argument in the order of the operator's schema, with defaults filled in."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def evaluate(node: Node, values: Mapping[Node, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    return node.target(*args, **kwargs)  # type: ignore[operator]


def origin(node: Node) -> str:
    """The operator of the captured model that the node stands for."""
    return str(node.meta.get("origin", node.target))


def signature(node: Node) -> str:
    """The same for calls that differ only in their tensors' values."""
    return f"{node.target}({describe(arguments(node))[1:-1]})"


def spread(option: Sequence[int], rank: int) -> list[int]:
    """A layer's option for each axis, where one may stand for all."""
    return list(option) * rank if len(option) == 1 else list(option)


def largest_size(size: Any) -> int:
    if isinstance(size, torch.SymInt):
        return int(min(size.node.shape_env.bound_sympy(size.node.expr).upper, 2**31 - 1))
    return int(size)


def same_size(first: Any, second: Any) -> bool:
    """Known to be equal for every input size. Asking with == would fix a flexible size."""
    return bool(statically_known_true(first == second))


def overloads(*operators: Any) -> list[Any]:
    """A packet such as `aten.add` stands for all its overloads."""
    found = []
    for operator in operators:
        is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
        found += [getattr(operator, name) for name in operator.overloads()] if is_packet else [operator]
    return found
