"""Keeps the integers and scales of a model that its owner quantized."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from packhouse_shared.config import Target
from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.activations import is_between_roundings, through_int8
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Integers
from packhouse_workers.compression.weights import GraphWeight, is_worth_compressing, layer_weights
from packhouse_workers.ir.annotations import SCALES
from packhouse_workers.ir.graph import Graph

# How far from a whole number of steps the rounding of floats may leave a weight.
_TOLERANCE = 1e-3


def own_weights(
    graph: Graph, target: Target, storage: Storage, warnings: list[str]
) -> Iterator[tuple[GraphWeight, Scheme, Integers]]:
    """Also hands the owner's rounding of activations to the format."""
    for node in graph.fx.find_nodes(
        op="call_function", target=torch.ops.aten.fake_quantize_per_tensor_affine.default
    ):
        x, scale, zero, low, _ = node.args
        node.target, node.args = through_int8, (x, scale, zero - low - 128)
    expanded = []
    for weight in layer_weights(graph):
        if (scales := SCALES.of(weight.node)) is None:
            continue
        stored = _recovered(weight, scales)
        if found := stored and _held(weight, stored, target, storage):
            yield weight, *found
        elif is_worth_compressing(weight.tensor):
            expanded.append(weight.name.partition(".parametrizations")[0])
    if expanded:
        warnings.append(
            f"{len(expanded)} quantized weights, such as {expanded[0]}, aren't kept as their own integers: "
            "this target can't hold their blocks or zero points"
        )


def _recovered(weight: GraphWeight, scales: torch.Tensor) -> Integers | None:
    """Repairs may have transposed or reshaped the weight since it was expanded."""
    tensor, channels = weight.tensor.float(), weight.tensor.shape[weight.axis]
    flat = scales.float().flatten().expand(channels) if scales.numel() == 1 else scales.float().flatten()
    blocks, rest = divmod(len(flat), channels)
    if rest or (blocks > 1 and (tensor.dim() != 2 or weight.axis or tensor.shape[1] % blocks)):
        return None
    shape = [channels if axis == weight.axis else blocks if axis == 1 else 1 for axis in range(tensor.dim())]
    for scale in (flat.reshape(shape), flat.reshape(blocks, channels).t().reshape(shape)):
        scale = scale.abs().clamp(min=1e-12).contiguous()
        steps = tensor / (scale.repeat_interleave(tensor.shape[1] // blocks, 1) if blocks > 1 else scale)
        data = steps.round()
        if (steps - data).abs().max() < _TOLERANCE and -128 <= data.min() <= data.max() <= 127:
            is_narrow = tensor.dim() == 2 and -8 <= data.min() <= data.max() <= 7
            return Integers(data.to(torch.int8), scale, 4 if is_narrow else 8, weight.axis)
    return None


def _held(
    weight: GraphWeight, stored: Integers, target: Target, storage: Storage
) -> tuple[Scheme, Integers] | None:
    block = 0 if stored.is_per_channel else stored.data.shape[1] // stored.scale.shape[1]
    is_static = bool(weight.layers) and all(map(is_between_roundings, weight.layers))
    for bits in (8,) if is_static else dict.fromkeys([stored.bits, 8]):
        scheme = Scheme("int", bits, block, activations="static" if is_static and not block else "")
        if not target.objection(str(scheme)) and storage.fitted(weight, scheme) == scheme:
            narrow = storage.float_type(weight, scheme)
            scale = stored.scale.clamp(min=torch.finfo(narrow).tiny * torch.finfo(narrow).eps).to(narrow)
            return scheme, replace(stored, scale=scale, bits=bits)
    return None
