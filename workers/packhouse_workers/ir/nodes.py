"""Questions about one node of a graph."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from packhouse_workers.ir.annotations import ORIGIN

aten = torch.ops.aten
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


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and every tensor that they are computed from."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [each for each in node.all_input_nodes if not isinstance(value(each), SYMBOLIC)]
    return found


def origin(node: Node) -> str:
    """The operator of the captured model that the node stands for."""
    return ORIGIN.of(node) or str(node.target)


def describe(argument: Any) -> str:
    if isinstance(argument, Node):
        return describe(value(argument))
    if isinstance(argument, torch.Tensor):
        sizes = ", ".join(map(describe, argument.shape))
        return f"{str(argument.dtype).removeprefix('torch.')}[{sizes}]"
    if isinstance(argument, SYMBOLIC):
        return "?"
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(describe, argument))}]"
    return repr(argument)


def describe_arguments(node: Node) -> str:
    return ", ".join(
        [*map(describe, node.args), *(f"{key}={describe(each)}" for key, each in node.kwargs.items())]
    )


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


def same_shape(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.dim() == second.dim() and all(map(same_size, first.shape, second.shape))


def overloads(*operators: Any) -> list[Any]:
    """A packet such as `aten.add` stands for all its overloads."""
    found = []
    for operator in operators:
        is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
        found += [getattr(operator, name) for name in operator.overloads()] if is_packet else [operator]
    return found


PRODUCTS = overloads(aten.linear, aten.convolution, aten.matmul, aten.mm, aten.bmm)


def work(nodes: list[Node]) -> int:
    """About how many multiplications they take, at the sizes they were captured with."""

    def size(shape: torch.Size) -> int:
        return math.prod(each if isinstance(each, int) else each.node.hint or 1 for each in shape)

    total = 0
    for node in nodes:
        depth = 1
        if node.target in PRODUCTS:
            is_convolution = node.target is aten.convolution.default
            depth = size(value(node.args[1]).shape[1:] if is_convolution else value(node.args[0]).shape[-1:])
        total += depth * sum(size(tensor.shape) for tensor in tensors_in(node))
    return total


def computes(node: Node) -> bool:
    """False for picking a result, for sizes, and for a cast between floats, which the lowering skips."""
    if node.target is aten._to_copy.default:
        return not (value(node).is_floating_point() and value(node.args[0]).is_floating_point())
    return isinstance(node.target, torch._ops.OpOverload) and not isinstance(value(node), torch.SymInt | int)
