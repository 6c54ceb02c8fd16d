"""Writes compressed weights in forms that need no kernels beyond XNNPACK's and the portable ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the quantized_decomposed operators.
from torch.fx import Node

from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_workers.compression.activations import through_int8
from packhouse_workers.compression.apply import Compressed
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Floats, Integers
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.formats.expansion import expand_when_run
from packhouse_workers.formats.tracing import insert_alike
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
_INT8 = (-128, 127, torch.int8)
_CHOICES = ("none", "int8", "int4", "int4-block64", "int4-block128", "int4-channel")
_XNNPACK_BLOCK = 32


class ExecuTorchStorage(Storage):
    def __init__(self, backend: str) -> None:
        self._is_delegated = backend == "xnnpack"

    def choices(self) -> list[Scheme]:
        return [parse_scheme(name) for name in _CHOICES]

    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        if scheme.block and isinstance(weight, GraphWeight):
            # XNNPACK keeps a block's scale as bfloat16.
            return torch.bfloat16 if self.integer_layers(weight, scheme) else torch.float16
        return torch.float32

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        assert isinstance(weight, GraphWeight)
        if scheme.kind != "int":
            return scheme
        shape = weight.tensor.shape
        if self._is_delegated and scheme.activations != "static" and any(map(_is_grouped, weight.layers)):
            # No dynamic kernel takes them, and expanding them would move them to the slow portable one.
            return Scheme()
        if (scheme.bits == 4 or scheme.block) and (len(shape) != 2 or weight.axis or shape[1] % 2):
            return parse_scheme("int8")
        if scheme.block and self.integer_layers(weight, scheme):
            blocks = range(scheme.block, 0, -_XNNPACK_BLOCK)
            return dataclasses.replace(
                scheme, block=next((each for each in blocks if shape[1] % each == 0), 0)
            )
        return scheme

    def integer_layers(self, weight: GraphWeight, scheme: Scheme) -> list[Node]:
        if scheme.kind != "int":
            return []
        is_static = scheme.activations == "static"
        return [each for each in self.delegated_layers(weight) if is_static or _has_dynamic_kernel(each)]

    def delegated_layers(self, weight: GraphWeight) -> list[Node]:
        if not self._is_delegated or weight.tensor.dtype != torch.float32 or weight.axis:
            return []
        return [layer for layer in weight.layers if _is_delegable(layer)]


def _is_grouped(layer: Node) -> bool:
    return layer.target is aten.convolution.default and arguments(layer)[8] > 1


def _is_delegable(layer: Node) -> bool:
    x, weight, bias, *_ = arguments(layer)
    has_plain_bias = bias is None or (
        bias.op == "placeholder" and value(bias).shape == value(weight).shape[:1]
    )
    return bool(has_plain_bias and value(x).dim() > 1 and value(weight).dim() < 5)


def _has_dynamic_kernel(layer: Node) -> bool:
    return layer.target is aten.linear.default or (value(layer).dim() == 4 and not _is_grouped(layer))


def write_weights(graph: Graph, weights: Sequence[Compressed], storage: ExecuTorchStorage) -> list[str]:
    """Gives any warnings."""
    warnings, rounded = [], dict[Node, Any]()
    for each in weights:
        node, stored = each.weight.node, each.stored
        assert isinstance(stored, Floats | Integers)
        if isinstance(stored, Floats):
            for layer in storage.delegated_layers(each.weight):
                _compute_in_half(graph, layer, stored)
                if stored.data.dim() > 2:
                    warnings.append(
                        "XNNPACK stores fp16 convolutions' weights in fp32; int8 makes them smaller"
                    )
        else:
            for layer in storage.integer_layers(each.weight, each.scheme):
                _compute_in_int8(graph, layer, stored, each.scheme)
                if each.scheme.activations != "static":
                    _round_on_each_call(graph, layer, rounded)
        expand_when_run(graph, node, stored)
    for node in graph.fx.find_nodes(op="call_function", target=through_int8):
        _write_rounding(graph, node)
    graph.sweep()
    return warnings


def _compute_in_half(graph: Graph, layer: Node, stored: Floats) -> None:
    x, _, bias, *options = arguments(layer)
    weight = graph.add_constant(layer.name, stored.data)
    if bias in graph.constants:
        bias = graph.add_constant(layer.name, graph.constants[bias].half())
    operator: Any = layer.target

    def in_half(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        return operator(x.half(), weight, bias if bias is None else bias.half(), *options).float()

    graph.substitute(layer, graph.insert(layer, in_half, x, weight, bias))


def _compute_in_int8(graph: Graph, layer: Node, stored: Integers, scheme: Scheme) -> None:
    """The patterns that XNNPACK runs as one kernel. It takes its weights away, so each layer has its own."""
    limits = (*stored.limits, torch.int8)
    scale = stored.scale.float().flatten(1) if scheme.block else stored.scale.float().flatten()
    parts = (stored.data, scale, torch.zeros(scale.shape, dtype=torch.int64))

    def dequantized(*parts: torch.Tensor) -> Any:
        if scheme.block:
            return quantized.dequantize_per_channel_group(*parts, *limits, scheme.block, torch.float32)
        return quantized.dequantize_per_channel(*parts, 0, *limits)

    layer.update_arg(
        1, graph.insert(layer, dequantized, *(graph.add_constant(layer.name, part) for part in parts))
    )


def _round_on_each_call(graph: Graph, layer: Node, rounded: dict[Node, Any]) -> None:
    """Linear layers that take one input share its rounding."""
    x: Any = layer.args[0]
    if layer.target is not aten.linear.default:
        parts = insert_alike(graph, layer, _rounded, x)
    elif not (parts := rounded.get(x)):
        first = min(user for user in x.users if user.target is aten.linear.default)
        parts = rounded[x] = insert_alike(graph, first, _rounded, x)
    layer.update_arg(0, insert_alike(graph, layer, quantized.dequantize_per_tensor.tensor, *parts, *_INT8))


def _rounded(x: torch.Tensor) -> Any:
    chosen = quantized.choose_qparams.tensor(x, -128, 127, 2**-12, torch.int8)
    return quantized.quantize_per_tensor.tensor(x, *chosen, *_INT8), *chosen


def _write_rounding(graph: Graph, node: Node) -> None:
    """One quantize, and a dequantize for each user, as XNNPACK absorbs it into that user."""
    x, *parameters = node.args
    integers = graph.insert(node, quantized.quantize_per_tensor.default, x, *parameters, *_INT8)
    for user in list(node.users):
        floats = graph.insert(user, quantized.dequantize_per_tensor.default, integers, *parameters, *_INT8)
        user.replace_input_with(node, floats)
    graph.fx.erase_node(node)
