"""Moves the average of a weight's error into its layer's bias, where it costs nothing to undo.

Activations are far from zero on average, so that part of the error is often the largest.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch.fx import Node

from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.weights import GraphWeight
from packhouse_workers.ir.nodes import arguments, value

aten = torch.ops.aten


class BiasCorrection:
    """Gives each layer of the weights a bias of its own, which `correct` then sets."""

    def __init__(self, calibration: Calibration, weights: Sequence[GraphWeight]) -> None:
        self._graph = calibration.graph
        # By layer, what its weight is multiplied with on average: [groups, *a channel's shape].
        self._means: dict[Node, torch.Tensor] = {}
        self._exact: dict[Node, torch.Tensor] = {}
        counts: Counter[Node] = Counter()

        def see(layer: Node, x: torch.Tensor, _: torch.Tensor) -> None:
            if x.numel() and (mean := _mean_operand(layer, x.float())).isfinite().all():
                self._means[layer] = mean + self._means.get(layer, 0)
                counts[layer] += 1

        calibration.watch(
            {layer for weight in weights for layer in weight.layers if self._has_room(layer)}, see
        )
        for layer, total in self._means.items():
            total /= counts[layer]
            x, kernel, bias, *options = arguments(layer)
            zeros = torch.zeros(len(value(kernel)), dtype=value(kernel).dtype)
            self._exact[layer] = self._graph.constants.get(bias, zeros)
            own = self._graph.add_constant(f"{layer.name}_bias", self._exact[layer])
            layer.args, layer.kwargs = (x, kernel, own, *options), {}
        self._graph.sweep()

    def _has_room(self, layer: Node) -> bool:
        _, kernel, bias, *options = arguments(layer)
        if options and options[3]:  # transposed
            return False
        return bias is None or (
            bias in self._graph.constants and value(bias).shape == value(kernel).shape[:1]
        )

    def mean_operand(self, layer: Node) -> torch.Tensor | None:
        """The input on which the corrected layer is exact."""
        return self._means.get(layer)

    def biases(self, weight: GraphWeight) -> dict[Node, Node]:
        return {layer: arguments(layer)[2] for layer in weight.layers if layer in self._means}

    def correct(self, weight: GraphWeight, expanded: torch.Tensor) -> None:
        for layer, bias in self.biases(weight).items():
            mean = self._means[layer].flatten(1)
            error = (expanded - weight.tensor).float().reshape(len(mean), -1, mean.shape[1])
            exact = self._exact[layer]
            self._graph.constants[bias] = exact - (error * mean[:, None]).sum(2).flatten().to(exact.dtype)

    def corrected_gradient(self, weight: GraphWeight, gradients: Mapping[Node, torch.Tensor]) -> torch.Tensor:
        """The weight's gradient, when its biases follow it."""
        gradient = gradients[weight.node].float()
        for layer, bias in self.biases(weight).items():
            if bias in gradients:
                mean = self._means[layer].flatten(1)
                undone = gradients[bias].reshape(len(mean), -1, 1) * mean[:, None]
                gradient = gradient - undone.reshape(gradient.shape)
        return gradient


def _mean_operand(layer: Node, x: torch.Tensor) -> torch.Tensor:
    if layer.target is aten.linear.default:
        return x.reshape(-1, x.shape[-1]).mean(0, keepdim=True)
    # The gradient of a one-channel convolution's mean, which takes padding and strides into account.
    _, kernel, _, *options = arguments(layer)
    with torch.enable_grad():
        probe = torch.zeros(options[-1], *value(kernel).shape[1:], requires_grad=True)
        mean = aten.convolution.default(x.mean(0, keepdim=True), probe, None, *options).mean()
        return torch.autograd.grad(mean * len(probe), probe)[0]
