"""Stores weights as int8, in forms that need no kernels beyond XNNPACK's and the portable ones."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the quantized_decomposed operators.
from torch.fx import Node

from packhouse_workers.compression.weights import Quantized, find_weights, quantize
from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.nodes import arguments, value

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
_ACTIVATION_RANGE = (-128, 127)


def compress(graph: Graph, delegated: bool) -> None:
    for node, axis in find_weights(graph).items():
        weight = quantize(graph.constants[node], axis)
        data = None
        for user in list(node.users):
            if delegated and _has_dynamic_kernel(user, node):
                # The delegate takes its weights out of the program, so each user needs a node of its own.
                _quantize_dynamically(graph, user, weight, graph.add_constant(node.name, weight.data))
                continue
            data = data or graph.add_constant(node.name, weight.data)
            scale = graph.add_constant(node.name, weight.broadcast_scale.to(value(node).dtype))
            if user.target is aten.embedding.default and axis == 0:
                graph.substitute(user, graph.insert(user, _look_up, data, scale, user.args[1]))
            else:
                user.replace_input_with(
                    node, graph.insert(user, lambda data, scale: data.to(scale.dtype) * scale, data, scale)
                )
        del graph.constants[node]
        graph.fx.erase_node(node)


def _look_up(table: torch.Tensor, scale: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return torch.embedding(table, rows).to(scale.dtype) * torch.embedding(scale, rows)


def _has_dynamic_kernel(user: Node, weight: Node) -> bool:
    given = arguments(user)
    if user.target not in (aten.linear.default, aten.convolution.default) or given[1] is not weight:
        return False
    if value(weight).dtype != torch.float32 or (given[2] is not None and given[2].op != "placeholder"):
        return False
    if user.target is aten.linear.default:
        return bool(value(given[0]).dim() > 1)
    return value(weight).dim() == 4 and not given[6] and given[8] == 1


def _quantize_dynamically(graph: Graph, user: Node, weight: Quantized, data: Node) -> None:
    """The pattern that XNNPACK runs as one int8 kernel, choosing the input's scale on each call."""
    scale = graph.add_constant(data.name, weight.scale)
    zero = graph.add_constant(data.name, torch.zeros(len(weight.scale), dtype=torch.int64))

    def operands(x: torch.Tensor, data: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor) -> Any:
        chosen = quantized.choose_qparams.tensor(x, *_ACTIVATION_RANGE, 2**-12, torch.int8)
        x = quantized.quantize_per_tensor.tensor(x, *chosen, *_ACTIVATION_RANGE, torch.int8)
        x = quantized.dequantize_per_tensor.tensor(x, *chosen, *_ACTIVATION_RANGE, torch.int8)
        return x, quantized.dequantize_per_channel(data, scale, zero, 0, -127, 127, torch.int8)

    user.args = (*graph.insert(user, operands, user.args[0], data, scale, zero), *user.args[2:])
