"""Writes compressed weights as the operators that ONNX Runtime's CPU kernels take."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.onnx.ops import symbolic

from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_workers.compression.activations import through_int8
from packhouse_workers.compression.apply import Compressed
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Floats, Integers
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.formats.expansion import expand_when_run
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments

aten = torch.ops.aten
_CHOICES = ("none", "int8", "int4", "int4-block64", "int4-block128")
# MatMulNBits takes blocks of these sizes, and at this level of accuracy rounds its input to int8.
_BLOCKS, _IN_INT8 = (256, 128, 64, 32, 16), 4


class OnnxStorage(Storage):
    def choices(self) -> list[Scheme]:
        return [parse_scheme(name) for name in _CHOICES]

    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        return torch.float32

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        shape = weight.tensor.shape
        if scheme.kind != "int" or not (scheme.bits == 4 or scheme.block):
            return scheme
        if len(shape) != 2 or weight.axis or shape[1] % 2:
            return parse_scheme("int8")
        fitting = (each for each in _BLOCKS if each <= scheme.block and shape[1] % each == 0)
        return dataclasses.replace(scheme, block=next(fitting, 0))

    def integer_layers(self, weight: GraphWeight, scheme: Scheme) -> list[Node]:
        if scheme.kind != "int" or weight.tensor.dtype != torch.float32 or weight.axis:
            return []
        is_static = scheme.activations == "static"
        return [each for each in weight.layers if is_static or each.target is aten.linear.default]


def write_weights(graph: Graph, weights: Sequence[Compressed], storage: OnnxStorage) -> None:
    for each in weights:
        stored = each.stored
        assert isinstance(stored, Floats | Integers)
        if isinstance(stored, Integers):
            write = {"static": _dequantize_for, "dynamic": _multiply_whole, "": _multiply_in_blocks}
            for layer in storage.integer_layers(each.weight, each.scheme):
                write[each.scheme.activations](graph, layer, stored)
        expand_when_run(graph, each.weight.node, stored)
    for node in graph.fx.find_nodes(op="call_function", target=through_int8):
        _write_rounding(graph, node)
    graph.sweep()


def _multiply_in_blocks(graph: Graph, layer: Node, stored: Integers) -> None:
    rows, width = stored.data.shape
    block = width // stored.scale.shape[1]
    if stored.is_per_channel:
        block = min(_BLOCKS, key=lambda size: -(-width // size) * (size * stored.bits // 8 + 4))
    data = torch.nn.functional.pad(stored.data, (0, -width % block)).reshape(rows, -1, block)
    data = (data.short() + 2 ** (stored.bits - 1)).to(torch.uint8)
    packed = data[..., ::2] + 16 * data[..., 1::2] if stored.bits == 4 else data
    scale = stored.scale.expand(data.shape[:2])
    options: Any = {
        "K": width,
        "N": rows,
        "bits": stored.bits,
        "block_size": block,
        "accuracy_level": _IN_INT8,
    }

    def product(x: torch.Tensor, bias: torch.Tensor | None, *parts: torch.Tensor) -> torch.Tensor:
        shape = [*x.shape[:-1], rows]
        y = symbolic(
            "com.microsoft::MatMulNBits", [x, *parts], options, dtype=x.dtype, shape=shape, version=1
        )
        return y if bias is None else y + bias

    x, _, bias = arguments(layer)
    parts = (graph.add_constant(layer.name, part) for part in (packed, scale))
    graph.substitute(layer, graph.insert(layer, product, x, bias, *parts))


def _multiply_whole(graph: Graph, layer: Node, stored: Integers) -> None:
    """With one scale for all of the input, which is faster and less exact."""

    def product(x: torch.Tensor, bias: torch.Tensor | None, *parts: torch.Tensor) -> torch.Tensor:
        shape, operator = [*x.shape[:-1], len(stored.data)], "com.microsoft::DynamicQuantizeMatMul"
        given = [x, *parts] if bias is None else [x, *parts, bias]
        return symbolic(operator, given, dtype=x.dtype, shape=shape, version=1)

    x, _, bias = arguments(layer)
    parts = (stored.data.T, stored.scale.flatten(), torch.zeros((), dtype=torch.int8))
    graph.substitute(
        layer, graph.insert(layer, product, x, bias, *(graph.add_constant(layer.name, p) for p in parts))
    )


def _dequantized(x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
    return symbolic("DequantizeLinear", [x, scale, zero], {"axis": 0}, dtype=torch.float32, shape=x.shape)


def _quantized(x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
    return symbolic("QuantizeLinear", [x, scale, zero], dtype=zero.dtype, shape=x.shape)


def _dequantize_for(graph: Graph, layer: Node, stored: Integers) -> None:
    """Between roundings of its input and output, this is the pattern that becomes one integer kernel."""
    scale = stored.scale.flatten()
    parts = (stored.data, scale, torch.zeros(scale.shape, dtype=torch.int8))
    layer.update_arg(
        1, graph.insert(layer, _dequantized, *(graph.add_constant(layer.name, p) for p in parts))
    )


def _write_rounding(graph: Graph, node: Node) -> None:
    x, scale, zero = node.args
    parts = [
        graph.add_constant(node.name, part)
        for part in (torch.tensor(scale), torch.tensor(zero, dtype=torch.int8))
    ]
    graph.substitute(
        node, graph.insert(node, _dequantized, graph.insert(node, _quantized, x, *parts), *parts)
    )
