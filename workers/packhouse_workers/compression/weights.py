"""Finds the weights of a graph that are worth compressing."""

from dataclasses import dataclass

import torch
from torch.fx import Node

from packhouse_workers.ir.annotations import SCALES, WEIGHT_NAME
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments
from packhouse_workers.ir.places import module_path, node_module

aten = torch.ops.aten
_SMALLEST = 1024
_WEIGHT_ARGUMENT = {
    aten.linear.default: 1,
    aten.convolution.default: 1,
    aten.embedding.default: 0,
    aten.matmul.default: 1,
}


@dataclass(frozen=True, eq=False)
class Weight:
    # Its layer's path in the model. Methods that share a layer each have a weight of this name.
    name: str
    tensor: torch.Tensor
    # The axis of its output channels.
    axis: int


@dataclass(frozen=True, eq=False)
class GraphWeight(Weight):
    node: Node

    @property
    def layers(self) -> list[Node]:
        """The linear layers and convolutions that apply it."""
        products = (
            user for user in self.node.users if user.target in (aten.linear.default, aten.convolution.default)
        )
        return [user for user in products if user.args[1] is self.node and user.args[0] is not self.node]

    @property
    def is_table(self) -> bool:
        return any(user.target is aten.embedding.default for user in self.node.users)


def is_worth_compressing(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.numel() < _SMALLEST or tensor.dim() < 2:
        return False
    return all(end.isfinite() for end in tensor.aminmax())


def find_weights(graph: Graph) -> list[GraphWeight]:
    """Each large learnt weight. Tables that repairs made stay exact, and so do the owner's own integers."""
    learnt = (each for each in layer_weights(graph) if WEIGHT_NAME.of(each.node))
    return [each for each in learnt if SCALES.of(each.node) is None and is_worth_compressing(each.tensor)]


def layer_weights(graph: Graph) -> list[GraphWeight]:
    weights = {}
    for user in graph.operations():
        if user.target not in _WEIGHT_ARGUMENT:
            continue
        given = arguments(user)
        node = given[_WEIGHT_ARGUMENT[user.target]]
        if node in graph.constants and node not in weights:
            tensor, name = graph.constants[node], WEIGHT_NAME.of(node) or node_module(user)
            is_transposed = user.target is aten.convolution.default and given[6]
            axis = tensor.dim() - 1 if user.target is aten.matmul.default else int(is_transposed)
            weights[node] = GraphWeight(
                (module_path(name) or name).removesuffix(".weight"), tensor, axis, node
            )
    return list(weights.values())
