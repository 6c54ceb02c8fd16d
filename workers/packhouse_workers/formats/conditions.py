"""What several makers' converters ask of an operator's arguments."""

from collections.abc import Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_aggregate

from packhouse_workers.ir.nodes import arguments, overloads, same_size, tensors_of, value
from packhouse_workers.repairs.rewrites import REWRITES

aten = torch.ops.aten

COMPARING = overloads(
    aten.amax, aten.amin, aten.max, aten.min, aten.argmax, aten.argmin, aten.maximum, aten.minimum
)
ARITHMETIC = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)
ROUNDING = (aten.floor.default, aten.ceil.default, aten.round.default, aten.trunc.default)


def on_numbers(x: torch.Tensor, *_: Any) -> bool:
    return x.dtype != torch.bool


def on_floats(x: torch.Tensor, *_: Any) -> bool:
    return x.is_floating_point()


def fills_the_index(x: torch.Tensor, axis: int, index: torch.Tensor, source: torch.Tensor, *_: Any) -> bool:
    return all(map(same_size, index.shape, source.shape))


def is_plain_arithmetic(x: Any, other: Any, alpha: Any = 1) -> bool:
    return bool(alpha == 1) and torch.result_type(x, other) != torch.bool


def is_plain_average(
    x: Any, size: Any, stride: Any, padding: Any, ceil: bool, counts_pad: bool, divisor: Any
) -> bool:
    return x.dim() == 4 and not (ceil or divisor) and (counts_pad or not any(padding))


def by_whole_factors(x: torch.Tensor, size: Any, *options: Any) -> bool:
    """Resizing by any other factor rounds in more ways than one."""
    return not size and all(each % 1 == 0 for each in options[-1])


def has_other_form(operator: Any) -> bool:
    """Converters' rarer translations are wrong in corners. Outside PyTorch's core set, these come first."""
    is_rewritten = operator in REWRITES or operator in decomposition_table or operator._can_decompose()
    return is_rewritten and torch.Tag.core not in operator.tags


def meets(node: Node, conditions: Mapping[Any, Any]) -> bool:
    """Its operator's condition if it has one, nothing random, and no shape that depends on values."""
    if (
        torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and node.target not in conditions
    ):
        return False
    if any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_of(node)):
        return False
    condition = conditions.get(node.target)
    return condition is None or bool(condition(*map_aggregate(arguments(node), value)))
