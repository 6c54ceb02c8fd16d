"""Writes compressed weights as the constants that Core AI expands itself."""

from collections.abc import Sequence
from typing import Any

import coreai_torch._compression.custom_layers  # noqa: F401  Defines the coreai operators.
import torch
from torch.fx import Node

from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_workers.compression.apply import Compressed
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Floats, Integers
from packhouse_workers.compression.weights import Weight
from packhouse_workers.formats.coreai.spelling import linear
from packhouse_workers.formats.expansion import expand_when_run
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value

_CHOICES = ("none", "int8", "int4", "int4-block64", "int4-block128", "int4-channel")


class CoreAIStorage(Storage):
    def choices(self) -> list[Scheme]:
        return [parse_scheme(name) for name in _CHOICES]

    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        return torch.float32


def write_weights(graph: Graph, weights: Sequence[Compressed]) -> None:
    for each in weights:
        node, stored = each.weight.node, each.stored
        assert isinstance(stored, Floats | Integers)
        if isinstance(stored, Floats):
            # The converter would fold a mere cast back into an fp32 weight.
            for layer in each.weight.layers:
                _compute_in_half(graph, layer, stored)
            expand_when_run(graph, node, stored)
        else:
            first = next(user for user in graph.fx.nodes if user in node.users)
            parts = (graph.add_constant(node.name, part) for part in (stored.data, stored.scale))
            node.replace_all_uses_with(graph.insert(first, _scaled, *parts, stored.bits, value(node).dtype))
    graph.sweep()


def _compute_in_half(graph: Graph, layer: Node, stored: Floats) -> None:
    x, _, bias, *options = arguments(layer)
    operator: Any = linear if layer.target is torch.ops.aten.linear.default else layer.target

    def in_half(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        return operator(x.half(), weight, bias if bias is None else bias.half(), *options).to(x.dtype)

    graph.substitute(
        layer, graph.insert(layer, in_half, x, graph.add_constant(layer.name, stored.data), bias)
    )


def _scaled(data: torch.Tensor, scale: torch.Tensor, bits: int, dtype: torch.dtype) -> Any:
    stored_as = getattr(torch, f"int{bits}")
    return torch.ops.coreai.constexpr_blockwise_shift_scale(data, scale, input_dtype=stored_as).to(dtype)
