"""What Apple's converter takes, and its runtime then runs correctly."""

from typing import Any

import torch
from coreai_torch._aten_to_core import _aten_to_core_resolver
from torch.fx import Node

from packhouse_workers.formats.conditions import (
    ARITHMETIC,
    COMPARING,
    ROUNDING,
    by_whole_factors,
    fills_the_index,
    is_plain_arithmetic,
    is_plain_average,
    meets,
    on_floats,
    on_numbers,
)
from packhouse_workers.formats.coreai.spelling import SPELLINGS
from packhouse_workers.ir.nodes import is_static, overloads
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.legalize import Dialect
from packhouse_workers.repairs.scalars import SQUARE_ROOT

aten = torch.ops.aten

# The converter takes these, and then ignores an argument or leaves a result out.
_REFUSED = overloads(
    aten.max_pool2d_with_indices, aten.avg_pool3d, aten.copy, aten.empty, aten.index_put, aten.masked_scatter,
    aten.instance_norm, aten.to, aten.tile, aten.true_divide, aten.floor_divide, aten.linalg_vector_norm,
)  # fmt: skip


_NEED_AN_AXIS = (aten.transpose.int, aten._softmax.default, aten.mean.default, aten.mean.dim)
_CONDITIONS: dict[Any, Any] = {
    aten.linear.default: lambda x, weight, _: weight.dim() == 2,
    **dict.fromkeys(_NEED_AN_AXIS, lambda x, *_: x.dim() > 0),
    aten.convolution.default: lambda x, *given: x.dim() < 5 or not given[5],
    aten.max_pool2d.default: lambda x, *given: x.dim() == 4 and len(given[3]) == 2 and not given[4],
    aten.upsample_nearest2d.vec: by_whole_factors,
    aten.index.Tensor: lambda x, indices: all(each is None or each.dim() for each in indices),
    aten.scaled_dot_product_attention.default: lambda query, key, value, mask, dropped, *_: (
        query.dim() == 4 and not dropped and (mask is None or mask.is_floating_point())
    ),
    aten.constant_pad_nd.default: lambda x, amounts, _: x.is_floating_point() and is_static(amounts),
    aten.avg_pool2d.default: is_plain_average,
    **dict.fromkeys(ARITHMETIC, is_plain_arithmetic),
    **dict.fromkeys(COMPARING, on_numbers),
    **dict.fromkeys(ROUNDING, on_floats),
    **dict.fromkeys((aten.scatter.src, aten.scatter_add.default), fills_the_index),
}


def _accepts(node: Node) -> bool:
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload) or target in _REFUSED:
        return False
    if (
        target not in (*SPELLINGS, aten.reshape.default)
        and str(target).removeprefix("aten.") not in _aten_to_core_resolver
    ):
        return False
    return meets(node, _CONDITIONS)


_CARRIERS = {torch.int64: torch.int32, torch.float64: torch.float32, torch.bfloat16: torch.float32}
DIALECT = Dialect("Core AI", _accepts, max_rank=8, lacks_on_sizes=(SQUARE_ROOT,), truncates_sizes=True)
BOUNDARY = Boundary(range(9), lambda dtype: _CARRIERS.get(dtype, dtype))
