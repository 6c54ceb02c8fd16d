"""What ExecuTorch's runtime can run, and run correctly."""

import math
import operator
from functools import cache
from typing import Any

import torch
from executorch.exir.operator.convert import to_out_variant
from executorch.runtime import Runtime
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_aggregate

from packhouse_workers.ir.nodes import arguments, overloads, tensors_of, value
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.legalize import POOLS, Dialect
from packhouse_workers.repairs.scalars import SQUARE_ROOT

aten = torch.ops.aten

# The lowering to the Edge dialect turns these into operators that have kernels.
_LOWERED = {
    aten.reshape.default, aten.linear.default, aten.permute.default, aten.transpose.int, aten.expand.default,
    aten.slice.Tensor, aten.select.int, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims,
    aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.vec, aten.hardswish.default,
    aten.max_pool2d.default, aten._to_copy.default,
    aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar,
}  # fmt: skip
# These have kernels, but the lowering would first decompose them into operators that have none.
_DECOMPOSED = overloads(aten.var, aten.var_mean, aten.copy, aten.fill, aten.empty, aten.roll)

# Kernels that fail, or give a wrong result, outside these conditions.
_CONDITIONS: dict[Any, Any] = {
    aten.convolution.default: lambda x, *_: x.dim() < 5,
    aten.remainder.Scalar: lambda x, _: x.is_floating_point(),
    aten.remainder.Tensor: lambda x, _: x.is_floating_point(),
    # XNNPACK samples by the ratio of the sizes, and not by the factor that was given.
    aten.upsample_bilinear2d.vec: lambda x, size, _, factors: all(each % 1 == 0 for each in factors or ()),
    aten.index_put.default: lambda x, indices, update, accumulate: False,
    aten.constant_pad_nd.default: lambda x, amounts, fill: (
        math.isfinite(fill) and all(isinstance(each, int) and each >= 0 for each in amounts)
    ),
}
# XNNPACK claims these without a batch too, and then can't lay them out.
_CONDITIONS.update({pool: lambda x, *_: x.dim() == 4 for pool in POOLS})


@cache
def _has_kernel(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload) or target._can_decompose() or target in _DECOMPOSED:
        return False
    # Untraced, a list of results would be passed as so many arguments.
    gives_list = any(isinstance(each.type, torch.ListType) for each in target._schema.returns)
    if gives_list or torch.Tag.nondeterministic_seeded in target.tags:
        return False
    try:
        out_variant, _ = to_out_variant(target)
    except (RuntimeError, AssertionError, AttributeError):
        return False
    return bool(out_variant.name() in Runtime.get().operator_registry.operator_names)


def _accepts(node: Node) -> bool:
    if node.target not in _LOWERED and not _has_kernel(node.target):
        return False
    if any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_of(node)):
        return False
    condition = _CONDITIONS.get(node.target)
    return condition is None or condition(*map_aggregate(arguments(node), value))


# XNNPACK claims tensors of any rank, and then can't load those above 6.
DIALECT = Dialect(
    "ExecuTorch", _accepts, max_rank=6, lacks_on_sizes=(operator.pow, SQUARE_ROOT), truncates_sizes=True
)
BOUNDARY = Boundary(range(7), lambda dtype: torch.float32 if dtype == torch.bfloat16 else dtype)
