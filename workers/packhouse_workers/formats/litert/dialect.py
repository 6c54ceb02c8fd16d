"""What LiteRT's converter lowers to built-in operators, and its runtime then runs correctly."""

from typing import Any

import torch
from torch.fx import Node

from packhouse_workers.formats.conditions import (
    ARITHMETIC,
    COMPARING,
    ROUNDING,
    by_whole_factors,
    fills_the_index,
    has_other_form,
    is_plain_arithmetic,
    is_plain_average,
    meets,
    on_floats,
    on_numbers,
)
from packhouse_workers.formats.litert.converter import has_lowering
from packhouse_workers.ir.nodes import overloads, same_size
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.legalize import Dialect

aten = torch.ops.aten

# The converter decomposes these in its own way, or knows them as one built-in operator.
_DECOMPOSED = {
    aten.reshape.default, aten.linear.default, aten.transpose.int, aten.hardswish.default, aten.gelu.default,
    aten.max_pool2d.default, aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.vec,
    aten.convolution.default, aten.reflection_pad2d.default,
}  # fmt: skip
# It lowers these wrongly, or to operators that the runtime lacks.
_REFUSED = overloads(
    aten.sort, aten.scatter_reduce, aten.scatter.value, aten.masked_select, aten.index_put, aten.copy,
    aten._embedding_bag, aten.avg_pool3d, aten.max_pool2d_with_indices, aten.max_pool3d_with_indices,
    aten.empty, aten.col2im,
)  # fmt: skip


def _spans_the_other_axes(x: torch.Tensor, axis: int, index: torch.Tensor, source: torch.Tensor) -> bool:
    others = (
        same_size(x.shape[each], index.shape[each]) for each in range(x.dim()) if each != axis % x.dim()
    )
    return 0 < x.dim() < 5 and all(others) and fills_the_index(x, axis, index, source)


def _is_plain_convolution(x: torch.Tensor, *given: Any) -> bool:
    *_, dilation, is_transposed, _, groups = given
    if x.dim() == 5:
        return not is_transposed and groups == 1
    return not is_transposed or max(dilation) == 1


_CONDITIONS: dict[Any, Any] = {
    **dict.fromkeys(COMPARING, on_numbers),
    **dict.fromkeys((*ROUNDING, *overloads(aten.fmod, aten.sign)), on_floats),
    **dict.fromkeys(ARITHMETIC, is_plain_arithmetic),
    aten.scatter.src: fills_the_index,
    aten.scatter_add.default: _spans_the_other_axes,
    aten.index.Tensor: lambda x, indices: all(each is None or each.dtype != torch.bool for each in indices),
    aten.convolution.default: _is_plain_convolution,
    aten.topk.default: on_numbers,
    aten.avg_pool2d.default: is_plain_average,
    aten.max_pool2d.default: lambda x, size, stride, padding, dilation, ceil: (
        x.dim() == 4 and not ceil and max(dilation) == 1
    ),
    aten.upsample_nearest2d.vec: by_whole_factors,
    aten.upsample_bilinear2d.vec: lambda x, size, _, factors: all(each % 1 == 0 for each in factors or ()),
}


def _accepts(node: Node) -> bool:
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload) or target in _REFUSED:
        return False
    if target not in _DECOMPOSED and (has_other_form(target) or not has_lowering(target)):
        return False
    return meets(node, _CONDITIONS)


_CARRIERS = {
    torch.int64: torch.int32, torch.float64: torch.float32, torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}  # fmt: skip
DIALECT = Dialect("LiteRT", _accepts, max_rank=5)
BOUNDARY = Boundary(range(6), lambda dtype: _CARRIERS.get(dtype, dtype))
