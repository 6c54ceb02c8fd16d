"""Questions about one node of a graph."""

from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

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


def origin(node: Node) -> str:
    """The operator of the captured model that the node stands for."""
    return str(node.meta.get("origin", node.target))


def same_size(first: Any, second: Any) -> bool:
    """Known to be equal for every input size. Asking with == would fix a flexible size."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return bool(statically_known_true(first == second))


def overloads(*operators: Any) -> list[Any]:
    """A packet such as `aten.add` stands for all its overloads."""
    found = []
    for operator in operators:
        is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
        found += [getattr(operator, name) for name in operator.overloads()] if is_packet else [operator]
    return found
