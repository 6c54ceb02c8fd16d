"""What PyTorch's ONNX exporter translates, and ONNX Runtime then runs correctly."""

import logging
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_aggregate
from torch.onnx._internal.exporter._registration import ONNXRegistry

from packhouse_workers.ir.nodes import arguments, overloads, same_size, tensors_of, value
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.legalize import Dialect
from packhouse_workers.repairs.rewrites import REWRITES

aten = torch.ops.aten


def _fills_the_index(x: Any, axis: int, index: Any, source: Any, *_: Any) -> bool:
    return all(map(same_size, index.shape, source.shape))


# The exporter's rarer translations are wrong in corners, so outside PyTorch's core set, our rewrites and
# PyTorch's decompositions come first. These stay whole, as the runtime has a fast kernel for each.
_WHOLE = overloads(
    aten.reshape.default, aten.linear, aten.matmul, aten.transpose.int, aten.layer_norm, aten.softmax.int,
    aten.log_softmax.int, aten.max_pool2d, aten.hardswish.default, aten.hardsigmoid.default, aten.lstm.input,
    aten.gru.input, aten.tril.default, aten.triu.default,
)  # fmt: skip
SQUEEZES = (aten.squeeze.dim, aten.squeeze.dims)
_ROUNDINGS = overloads(aten.floor.default, aten.ceil.default, aten.round.default, aten.trunc.default)
_NOT_ON_BOOLS = overloads(
    aten.amax, aten.amin, aten.max, aten.min, aten.argmax, aten.argmin, aten.maximum, aten.minimum
)  # fmt: skip
# Translations that fail, or give a wrong result, outside these conditions.
_CONDITIONS: dict[Any, Any] = {
    **{each: lambda x, *_: x.dtype != torch.bool for each in _NOT_ON_BOOLS},
    **dict.fromkeys((aten.scatter.src, aten.scatter_add.default), _fills_the_index),
    aten.scatter_reduce.two: lambda *given: given[4] != "mean" and given[5] and _fills_the_index(*given),
    aten._embedding_bag.default: lambda *_: False,
    **{each: lambda x: x.is_floating_point() for each in _ROUNDINGS},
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
    if target not in _WHOLE:
        has_other_form = target in REWRITES or target in decomposition_table or target._can_decompose()
        if torch.Tag.nondeterministic_seeded in target.tags or (
            torch.Tag.core not in target.tags and has_other_form
        ):
            return False
    if any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_of(node)):
        return False
    condition = _CONDITIONS.get(target)
    return condition is None or condition(*map_aggregate(arguments(node), value))


DIALECT = Dialect("ONNX Runtime", _accepts, max_rank=12)
BOUNDARY = Boundary(range(13), lambda dtype: torch.float32 if dtype == torch.bfloat16 else dtype)
