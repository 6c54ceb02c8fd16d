"""Spells out what PyTorch does with integers, for converters that leave it to their kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import overloads, value

aten = torch.ops.aten
_NARROW = (torch.uint8, torch.int8, torch.int16)
_MAY_OVERFLOW = overloads(aten.add, aten.sub, aten.mul, aten.neg, aten.abs, aten.pow, aten._to_copy)


def promote_to_floats(graph: Graph) -> None:
    """Casts the integer operands of whatever gives floats."""
    for node in graph.operations():
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_pointwise and node.target is not aten.where.self and _is_float(node):
            for operand in node.all_input_nodes:
                if isinstance(value(operand), Tensor) and not _is_float(operand):
                    node.replace_input_with(
                        operand, graph.insert(node, Tensor.to, operand, value(node).dtype)
                    )


def _is_float(node: Any) -> bool:
    return isinstance(value(node), Tensor) and value(node).is_floating_point()


def wrap_narrow_integers(graph: Graph) -> None:
    """Computes them in 32 bits. A cast may stop at their limits, where PyTorch wraps around."""
    for node in graph.operations():
        if node.target in _MAY_OVERFLOW and (dtype := value(node).dtype) in _NARROW:
            graph.substitute(node, graph.insert(node, _wrapping, node.target, dtype, node.args, node.kwargs))


def _wrapping(operator: Any, dtype: torch.dtype, args: Any, kwargs: Any) -> Tensor:
    wide = pytree.tree_map_only(Tensor, Tensor.int, args)
    result = wide[0] if operator is aten._to_copy.default else operator(*wide, **kwargs)
    limits = torch.iinfo(dtype)
    mask = torch.scalar_tensor(limits.max - limits.min, dtype=torch.int32)
    return Tensor.to(((result - limits.min) & mask) + limits.min, dtype)
