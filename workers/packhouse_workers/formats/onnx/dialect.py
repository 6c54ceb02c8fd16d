"""What PyTorch's ONNX exporter translates, and ONNX Runtime then runs correctly."""

import logging
from typing import Any

import torch
from torch.fx import Node
from torch.onnx._internal.exporter._registration import ONNXRegistry

from packhouse_workers.formats.conditions import (
    COMPARING,
    ROUNDING,
    fills_the_index,
    has_other_form,
    meets,
    on_floats,
    on_numbers,
)
from packhouse_workers.ir.nodes import overloads
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.legalize import Dialect
from packhouse_workers.repairs.rewrites.arithmetic import RARE_IN_FLOAT64
from packhouse_workers.repairs.scalars import SQUARE_ROOT

aten = torch.ops.aten

# These stay whole, as the runtime has a fast kernel for each.
_WHOLE = overloads(
    aten.reshape.default, aten.linear, aten.matmul, aten.transpose.int, aten.layer_norm, aten.softmax.int,
    aten.log_softmax.int, aten.max_pool2d, aten.hardswish.default, aten.hardsigmoid.default, aten.lstm.input,
    aten.gru.input, aten.tril.default, aten.triu.default,
)  # fmt: skip
SQUEEZES = (aten.squeeze.dim, aten.squeeze.dims)
# Translations that fail, or give a wrong result, outside these conditions.
_CONDITIONS: dict[Any, Any] = {
    **dict.fromkeys(COMPARING, on_numbers),
    **dict.fromkeys((aten.scatter.src, aten.scatter_add.default), fills_the_index),
    aten.scatter_reduce.two: lambda *given: given[4] != "mean" and given[5] and fills_the_index(*given),
    aten.gru.input: lambda *given: not given[6],
    # With a projection, its two states have different widths.
    aten.lstm.input: lambda *given: not given[6] and len({each.shape[-1] for each in given[1]}) == 1,
    aten.where.self: lambda _, first, second: torch.result_type(first, second) != torch.bool,
    **dict.fromkeys(RARE_IN_FLOAT64, lambda x, *_: x.dtype != torch.float64),
    aten._embedding_bag.default: lambda *_: False,
    **dict.fromkeys(ROUNDING, on_floats),
    aten.avg_pool2d.default: lambda x, size, stride, padding, ceil, count_pad, divisor: not (ceil or divisor),
    aten.avg_pool3d.default: lambda x, size, stride, padding, ceil, count_pad, divisor: not (ceil or divisor),
}


# It would warn of torchvision's absence, and of each node that a repair made.
logging.getLogger("torch.onnx").setLevel(logging.ERROR)
REGISTRY = ONNXRegistry.from_torchlib()


def _accepts(node: Node) -> bool:
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return False
    if target in SQUEEZES:
        return True
    if all(each.is_complex for each in REGISTRY.get_decomps(target)):
        return False
    return (target in _WHOLE or not has_other_form(target)) and meets(node, _CONDITIONS)


DIALECT = Dialect("ONNX Runtime", _accepts, max_rank=12, lacks_on_sizes=(SQUARE_ROOT,))
BOUNDARY = Boundary(range(13), lambda dtype: torch.float32 if dtype == torch.bfloat16 else dtype)
