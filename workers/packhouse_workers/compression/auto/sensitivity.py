"""Measures how much the outputs mind an error in each weight, for all weights in one backward pass a sample.

The gradient of a random projection of the outputs, squared, is in expectation the squared error that a small
independent change of that element causes. It is kept as a factor for each row and one for each column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from packhouse_workers.capture.saved import SavedSample
from packhouse_workers.compression.auto.subject import Sensitivity
from packhouse_workers.compression.bias import BiasCorrection
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.formats.package import to_feature

_PROBES = 8
_MASK_MAGNITUDE = 1e30


@dataclass(eq=False)
class InputRounding:
    """Stands before a layer whose kernel would round its input to int8, with a range chosen on each call."""

    by_rows: bool
    is_on: bool = False
    harm: float = 0.0
    __name__ = "input_rounding"

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad and x.numel():
            variance, x = self._step(x.detach()).square() / 12, x.clone()
            x.register_hook(lambda gradient: self._note(float((gradient.square() * variance).sum())))
        elif self.is_on and x.numel():
            step = self._step(x)
            return (x / step).round_().mul_(step)
        return x

    def _note(self, harm: float) -> None:
        self.harm += harm

    def _step(self, x: torch.Tensor) -> torch.Tensor:
        axes = [-1] if self.by_rows else list(range(1, x.dim()))
        return ((x.amax(axes, True).clamp(min=0) - x.amin(axes, True).clamp(max=0)) / 255).clamp(min=1e-12)


def measure_sensitivity(
    calibration: Calibration,
    weights: Sequence[GraphWeight],
    correction: BiasCorrection,
    roundings: Mapping[GraphWeight, Sequence[InputRounding]],
    tolerances: Mapping[str, float],
) -> dict[Weight, Sensitivity]:
    """In units of the squared `tolerances`, the RMS error that each output may have."""
    found = {
        each: Sensitivity(torch.zeros(len(each.tensor)), torch.zeros(each.tensor[0].numel()))
        for each in weights
    }
    nodes = [node for each in weights for node in (each.node, *correction.biases(each).values())]
    try:
        for gradients in _gradients(calibration, nodes, tolerances) if nodes else ():
            for weight in (each for each in weights if each.node in gradients):
                squares = (
                    correction.corrected_gradient(weight, gradients).flatten(1).square().nan_to_num_(0, 0)
                )
                found[weight].rows += squares.sum(1) / _PROBES
                found[weight].columns += squares.sum(0)
    except (RuntimeError, NotImplementedError):  # An operator has no derivative.
        return {weight: Sensitivity.relative(weight) for weight in weights}

    for weight, sensitivity in found.items():
        sensitivity.columns /= sensitivity.columns.sum().clamp(min=1e-30)
        sensitivity.inputs = sum(each.harm for each in roundings[weight]) / _PROBES
        if weight.is_table:  # Other samples look up other rows.
            sensitivity.rows[:] = sensitivity.rows.mean()
    # A weight that only decides something discrete has no gradient. It counts as the most delicate.
    worst = max((each.of(weight.tensor.float()) for weight, each in found.items()), default=0) or 1
    return {
        weight: each if each.rows.any() else Sensitivity.relative(weight, worst)
        for weight, each in found.items()
    }


def _gradients(
    calibration: Calibration, nodes: list[Node], tolerances: Mapping[str, float]
) -> Iterator[dict[Node, torch.Tensor]]:
    constants, method = calibration.graph.constants, calibration.method
    exact, runtime = dict(constants), calibration.runtime()
    generator = torch.Generator().manual_seed(0)
    leaves = [constants[node].detach().requires_grad_() for node in nodes]
    constants.update(zip(nodes, leaves, strict=True))
    try:
        for number in range(_PROBES):
            sample = calibration.samples[number % len(calibration.samples)]
            if sample.info.fresh:
                runtime.reset()
            with torch.enable_grad():
                results = runtime.run(method, _features(calibration, sample))
                projections = [
                    _projection(results[port.feature.name], tolerances[port.name], generator)
                    for port in method.outputs
                    if port.feature and port.name in tolerances and results[port.feature.name].requires_grad
                ]
                # A state carries the steps before, so their graph must stay.
                found = (
                    torch.autograd.grad(
                        projections, leaves, retain_graph=bool(method.state), allow_unused=True
                    )
                    if projections
                    else ()
                )
            yield {node: each for node, each in zip(nodes, found, strict=False) if each is not None}
    finally:
        constants.update(exact)


def _features(calibration: Calibration, sample: SavedSample) -> dict[str, torch.Tensor]:
    ports = calibration.method.inputs
    features = {
        port.feature.name: to_feature(port, sample.inputs[port.name]) for port in ports if port.feature
    }
    # So that the first layer's input has a gradient too.
    return {name: each.requires_grad_(each.is_floating_point()) for name, each in features.items()}


def _projection(output: torch.Tensor, tolerance: float, generator: torch.Generator) -> torch.Tensor:
    output = torch.view_as_real(output) if output.is_complex() else output
    values = output[output.abs() < _MASK_MAGNITUDE].float()
    signs = torch.randint(2, values.shape, generator=generator) * 2 - 1
    return (values * signs).sum() / (tolerance * math.sqrt(max(len(values), 1)))
