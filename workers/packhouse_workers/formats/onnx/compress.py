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
from packhouse_workers.compression.stored import Floats, Integers, Stored
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.formats.expansion import expand_when_run
from packhouse_workers.formats.tracing import insert_alike
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments
from packhouse_workers.ir.weights import in_rows

aten = torch.ops.aten
_CHOICES = ("none", "int8", "int4", "int4-block64", "int4-block128")
# MatMulNBits takes blocks of these sizes, and at this level of accuracy rounds its input to int8.
_BLOCKS, _IN_INT8 = (256, 128, 64, 32, 16), 4
_LEAST_SCALE = 1e-20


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

    def encode(self, weight: Weight, scheme: Scheme) -> Stored:
        assert isinstance(weight, GraphWeight)
        if not (weight.tensor.dim() == 2 and _is_by_rows(scheme) and self.integer_layers(weight, scheme)):
            return super().encode(weight, scheme)
        # An x86 CPU without VNNI adds each two neighbouring products in 16 bits, where they must fit.
        data, scales = torch.empty(weight.tensor.shape, dtype=torch.int8), []
        for rows, piece in in_rows(weight.tensor):
            pairs = torch.cat([piece, piece[:, :-1:2] + piece[:, 1::2]], 1)
            scales.append(pairs.abs().amax(1, keepdim=True) / 127 + _LEAST_SCALE)
            data[rows] = (piece / scales[-1]).round()
        return Integers(data, torch.cat(scales), 8, 0)


def _is_by_rows(scheme: Scheme) -> bool:
    return scheme.bits == 8 and not scheme.block and scheme.activations != "static"


def write_weights(graph: Graph, weights: Sequence[Compressed], storage: OnnxStorage) -> None:
    rounded: dict[Node, list[Node]] = {}
    for each in weights:
        stored = each.stored
        assert isinstance(stored, Floats | Integers)
        if isinstance(stored, Integers):
            for layer in storage.integer_layers(each.weight, each.scheme):
                if each.scheme.activations == "static":
                    _dequantize_for(graph, layer, stored)
                elif _is_by_rows(each.scheme):
                    _multiply_by_rows(graph, layer, stored, rounded)
                else:
                    _multiply_in_blocks(graph, layer, stored)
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


def _multiply_by_rows(graph: Graph, layer: Node, stored: Integers, rounded: dict[Node, list[Node]]) -> None:
    """The runtime's own dynamic kernel has one scale for all tokens, so one large token blurs the others."""
    x, _, bias = arguments(layer)
    # x86 has fast kernels only for unsigned inputs.
    parts = (stored.data.T, torch.ones(()), stored.scale.flatten(), torch.tensor(128, dtype=torch.uint8))
    constants = [graph.add_constant(layer.name, part) for part in parts]
    if x not in rounded:
        first = next(node for node in graph.fx.nodes if node in x.users)
        rounded[x] = insert_alike(graph, first, _rounded_rows, x, constants[-1])
    graph.substitute(layer, insert_alike(graph, layer, _integer_product, *rounded[x], bias, *constants))


def _rounded_rows(x: torch.Tensor, zero: torch.Tensor) -> list[torch.Tensor]:
    rows = x.reshape(-1, x.shape[-1])
    scale = rows.abs().amax(1) / 127 + _LEAST_SCALE
    given = [rows, scale, zero.expand(scale.shape)]
    integers = symbolic("QuantizeLinear", given, {"axis": 0}, dtype=zero.dtype, shape=rows.shape)
    return [integers.reshape(x.shape), scale.reshape(*x.shape[:-1], 1)]


def _integer_product(
    x: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor | None, *parts: torch.Tensor
) -> torch.Tensor:
    operator, shape = "com.microsoft::MatMulIntegerToFloat", [*x.shape[:-1], parts[0].shape[1]]
    y = symbolic(operator, [x, *parts], dtype=scale.dtype, shape=shape, version=1) * scale
    return y if bias is None else y + bias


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
