"""Finds the weights of a graph that are worth compressing, and quantizes them."""

from dataclasses import dataclass

import torch
from torch.fx import Node

from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.nodes import arguments

aten = torch.ops.aten
_SMALLEST = 1024
_WEIGHT_ARGUMENT = {
    aten.linear.default: 1,
    aten.convolution.default: 1,
    aten.embedding.default: 0,
    aten.matmul.default: 1,
}


def find_weights(graph: Graph) -> dict[Node, int]:
    """Each large learnt weight, with the axis of its output channels. Tables that repairs made stay exact."""
    weights = {}
    for node in graph.operations():
        if node.target not in _WEIGHT_ARGUMENT:
            continue
        given = arguments(node)
        weight = given[_WEIGHT_ARGUMENT[node.target]]
        tensor = graph.constants.get(weight)
        if tensor is None or not weight.meta.get("weight_name") or not tensor.is_floating_point():
            continue
        if tensor.numel() >= _SMALLEST and tensor.dim() > 1 and tensor.isfinite().all():
            is_transposed = node.target is aten.convolution.default and given[6]
            weights[weight] = tensor.dim() - 1 if node.target is aten.matmul.default else int(is_transposed)
    return weights


@dataclass(frozen=True)
class Quantized:
    """Symmetric int8, with a scale for each index of `axis`."""

    data: torch.Tensor
    scale: torch.Tensor
    axis: int

    @property
    def broadcast_scale(self) -> torch.Tensor:
        return self.scale.reshape(-1, *[1] * (self.data.dim() - 1 - self.axis))

    def expanded(self) -> torch.Tensor:
        return self.data * self.broadcast_scale


def quantize(weight: torch.Tensor, axis: int, scale_type: torch.dtype = torch.float32) -> Quantized:
    peaks = weight.abs().amax([each for each in range(weight.dim()) if each != axis], keepdim=True).float()
    # Rounded to the type that stores it first, so that the integers make up for that rounding.
    limits = torch.finfo(scale_type)
    scale = (peaks / 127).clamp(max(limits.tiny * limits.eps, 1e-12), limits.max).to(scale_type).float()
    return Quantized((weight / scale).round_().clamp_(-127, 127).to(torch.int8), scale.flatten(), axis)
