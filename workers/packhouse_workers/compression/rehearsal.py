"""Runs a model that writes text on its calibration cases, and notes what each linear layer sees and does."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_workers.compression.rounding import Moments
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.tensors import Tensors

_ROWS_AT_ONCE = 256
# Gradients cost three times what a run does, and few tokens rank the layers well.
_ROWS_WITH_GRADIENTS = 384


class _Forgetting(Interpreter):
    def _kept(self, state: Tensor) -> Tensor:
        return state.detach()


class Rehearsal:
    """A `Runtime`, for a task to drive."""

    level: Level = "emulated"

    def __init__(self, prepared: Sequence[tuple[Graph, Method]], layers: Collection[Node]) -> None:
        self.interface = Interface(methods=[method for _, method in prepared])
        self._interpreters = {
            method.name: _Forgetting(graph, method, self._see) for graph, method in prepared
        }
        self._layers = layers
        # Layers with one input share its moments, which the first of them gathers.
        self._gatherers = set({layer.args[0]: layer for layer in layers}.values())
        self._moments: dict[Node, Moments] = {}
        self._waiting: dict[Node, list[Tensor]] = defaultdict(list)
        self._results: dict[Node, Tensor] = {}
        self._generator = torch.Generator().manual_seed(0)
        self._probed = 0
        self._squares: dict[Node, Tensor] = {}

    def moments(self, x: Node) -> Moments | None:
        """Of a layer's input. It can be asked for once."""
        self._gather(x)
        return self._moments.pop(x, None)

    def harm_of_outputs(self, layer: Node) -> Tensor | None:
        """For each of its outputs, the KL divergence that a squared error of 1 adds. None in an encoder."""
        return self._squares[layer] / (2 * self._probed) if layer in self._squares else None

    def run(self, method: Method, features: Tensors) -> Tensors:
        probes = method.outputs[0].name == "logits" and self._probed < _ROWS_WITH_GRADIENTS
        with torch.set_grad_enabled(probes):
            outputs = self._interpreters[method.name].run(method, features)
            if self._results:
                self._probe(next(iter(outputs.values())).flatten(0, -2))
        return {name: tensor.detach() for name, tensor in outputs.items()}

    def reset(self) -> None:
        for interpreter in self._interpreters.values():
            interpreter.reset()

    def warnings(self) -> list[str]:
        return []

    def _see(self, node: Node, values: dict[Any, Any], result: Any) -> None:
        if node in self._layers and torch.is_grad_enabled():
            self._results[node] = result.requires_grad_()
        if node in self._gatherers:
            x = node.all_input_nodes[0]
            self._waiting[x].append(values[x].detach().flatten(0, -2))
            if sum(map(len, self._waiting[x])) >= _ROWS_AT_ONCE:
                self._gather(x)

    def _gather(self, x: Node) -> None:
        if waiting := self._waiting.pop(x, None):
            rows = torch.cat(waiting)
            if x not in self._moments:
                self._moments[x] = Moments(value(x).shape[-1])
            # A text's first token can be a thousand times the others, and would be all that is seen.
            sizes = rows.square().sum(1)
            self._moments[x].add(rows, (_CAP * sizes.median() / sizes).nan_to_num(1).clamp(max=1))

    def _probe(self, logits: Tensor) -> None:
        """With tokens drawn from the model's own odds, the squared gradient is the curvature of the KL."""
        drawn = torch.multinomial(logits.detach().softmax(-1), 1, generator=self._generator)[:, 0]
        loss = torch.nn.functional.cross_entropy(logits, drawn, reduction="sum")
        gradients = torch.autograd.grad(loss, list(self._results.values()), allow_unused=True)
        for layer, gradient in zip(self._results, gradients, strict=True):
            if gradient is not None:
                self._squares[layer] = gradient.flatten(0, -2).square().sum(0) + self._squares.get(layer, 0)
        self._probed += len(logits)
        self._results.clear()


_CAP = 16
