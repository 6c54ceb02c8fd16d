"""Finds signal front ends. The spectrum of a tone or a whisper spans more than fp16 does, unlike noise."""

import re

import torch
from torch.fx import Node

from packhouse_workers.ir.annotations import WEIGHT_NAME
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import ancestors, computes, origin, overloads, tensors_in, tensors_of

aten = torch.ops.aten
_FOURIER = re.compile(r"aten\.(_?fft_|stft)")
_MAGNITUDES = overloads(aten.abs, aten.pow, aten.linalg_vector_norm)
_EXPONENTIALS = overloads(aten.exp, aten._softmax, aten.sigmoid, aten.softplus)
# Some front ends keep their transform and their filter bank as parameters.
_MOST_LAYERS = 2


def front_end(graph: Graph) -> list[Node]:
    """A Fourier transform of the inputs up to the first learnt layer, and the way to a logarithm of power."""
    layers: dict[Node, int] = {}
    spectral: set[Node] = set()
    logarithms = []
    for node in graph.operations():
        sources = [each for each in node.all_input_nodes if tensors_in(each)]
        is_layer = any(map(WEIGHT_NAME.of, sources))
        layers[node] = max((layers.get(each, 0) for each in sources), default=0) + is_layer
        if not layers[node] and (_FOURIER.match(origin(node)) or not spectral.isdisjoint(sources)):
            spectral.add(node)
        if node.target is aten.log.default and layers[node] <= _MOST_LAYERS and _is_of_power(node):
            logarithms.append(node)
    chosen = ancestors([*spectral, *logarithms])
    return [
        node
        for node in graph.operations()
        if node in chosen and computes(node) and any(each.is_floating_point() for each in tensors_of(node))
    ]


def _is_of_power(logarithm: Node) -> bool:
    before = ancestors([logarithm])
    return not any(each.target in _EXPONENTIALS for each in before) and any(
        each.target in _MAGNITUDES or (each.target is aten.mul.Tensor and each.args[0] is each.args[1])
        for each in before
    )
