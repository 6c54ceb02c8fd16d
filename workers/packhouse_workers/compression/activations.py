"""Rounds activations to int8, over ranges seen on the calibration samples."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value

aten = torch.ops.aten
# Runtimes fuse these into the layer before, so the range is taken after them.
_FUSED = (aten.relu.default, aten.hardtanh.default)
_SMALLEST_SCALE = 2.0**-20


def through_int8(x: torch.Tensor, scale: float, zero: int) -> torch.Tensor:
    """Stands in the graph for a quantize and a dequantize, until a format writes its own."""
    return ((x / scale).round() + zero).clamp(-128, 127).sub(zero) * scale


def quantize_activations(calibration: Calibration, layers: Sequence[Node]) -> None:
    """Rounds what each layer takes and gives. Other users of its input keep the exact one."""
    graph = calibration.graph
    ends = {layer: _end_of(layer) for layer in layers}
    # A residual sum or a pooling of int8 tensors stays in int8, or every block would go through floats.
    integers = set(ends.values())
    for node in graph.operations():
        if _joins(node) and integers.issuperset(node.all_input_nodes):
            ends[node] = _end_of(node) if node.target is aten.add.Tensor else node
            integers.add(ends[node])
    ranges: dict[object, tuple[float, float]] = {}

    def see(node: Node, operand: torch.Tensor, result: torch.Tensor) -> None:
        for key, tensor in ((node.args[0], operand), (node, result)):
            if tensor.numel():
                low, high = (float(end) for end in tensor.nan_to_num(0, 0, 0).aminmax())
                seen = ranges.get(key, (0.0, 0.0))
                ranges[key] = min(low, seen[0]), max(high, seen[1])

    calibration.watch({*layers, *ends.values()}, see)
    rounded: dict[Node, Node] = {}
    for end in ends.values():
        if end.target is aten.max_pool2d.default:
            ranges[end] = ranges[end.all_input_nodes[0].args[0]]
        rounded[end] = _insert(graph, end, *ranges.get(end, (0, 0)))
        end.replace_all_uses_with(rounded[end], lambda user: user.target is not through_int8)
    for layer in layers:
        source = layer.all_input_nodes[0]
        if source.target is not through_int8:
            if source not in rounded:
                rounded[source] = _insert(graph, source, *ranges.get(source, (0, 0)))
            layer.update_arg(0, rounded[source])


def _joins(node: Node) -> bool:
    is_sum = node.target is aten.add.Tensor and len(node.all_input_nodes) == 2 and not node.kwargs
    return is_sum or node.target is aten.max_pool2d.default


def is_between_roundings(layer: Node) -> bool:
    takers = _end_of(layer).users
    return layer.all_input_nodes[0].target is through_int8 and all(x.target is through_int8 for x in takers)


def _end_of(layer: Node) -> Node:
    user, *others = layer.users
    return user if user.target in _FUSED and not others else layer


def _insert(graph: Graph, source: Node, low: float, high: float) -> Node:
    # A value that fp16 holds exactly, so that every format uses the same one.
    scale = float(torch.tensor((high - low) / 255 * (1 + 2**-10)).clamp(_SMALLEST_SCALE, 65504).half())
    zero = min(round(-low / scale) - 128, 127)
    first_user = next(node for node in graph.fx.nodes if node in source.users)
    with graph.fx.inserting_before(first_user):
        node: Node = graph.fx.call_function(through_int8, (source, scale, zero))
    node.meta["val"] = value(source)
    return node
