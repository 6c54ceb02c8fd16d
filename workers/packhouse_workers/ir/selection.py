"""Operators that choose elements by their values, so that the size of the result depends on the data."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from packhouse_workers.ir.nodes import tensors_in, value

aten = torch.ops.aten
# These lack PyTorch's tag for it.
_UNTAGGED = (
    aten.where.default, aten.nonzero_numpy.default, aten.argwhere.default, aten.split_with_sizes.default,
)  # fmt: skip


def is_mask(index: Any) -> bool:
    return index is not None and value(index).dtype == torch.bool


def varies(node: Node) -> bool:
    """Whether the size of a result depends on the data."""
    return any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_in(node))


def selects(node: Node, changing: set[Node]) -> bool:
    """`changing` holds the nodes that are computed from the inputs' values."""
    if node.target is aten.index.Tensor:
        return any(is_mask(each) and each in changing for each in node.args[1])  # type: ignore[union-attr]
    if node.target is aten.masked_select.default:
        return node.args[1] in changing
    is_choice = node.target in _UNTAGGED or torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())
    return is_choice and node in changing and varies(node)


def computed_from(graph: torch.fx.Graph, sources: set[Node]) -> set[Node]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found
