"""Measures how much the outputs mind an error in each weight, for all weights in one backward pass a sample.

The gradient of a random projection of the outputs, squared, is in expectation the squared error that a small
independent change of that element causes. It is kept as a factor for each row and one for each column.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from packhouse_workers.compression.auto.subject import Sensitivity
from packhouse_workers.compression.bias import BiasCorrection
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.probing import Prober
from packhouse_workers.compression.weights import GraphWeight, Weight
from packhouse_workers.ir.nodes import work

_FEWEST_PROBES, _MOST_PROBES = 3, 12
# In multiplications of the forward passes.
_WORK_ALLOWED = 2 * 10**11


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


@dataclass(frozen=True)
class RoundingExample:
    """A weight's error in one scheme, which shows what correcting its rounding gains in any."""

    plain_error: Callable[[], torch.Tensor]
    corrected_error: torch.Tensor


def measure_sensitivity(
    calibration: Calibration,
    weights: Sequence[GraphWeight],
    correction: BiasCorrection,
    roundings: Mapping[GraphWeight, Sequence[InputRounding]],
    tolerances: Mapping[str, float],
    examples: Mapping[GraphWeight, RoundingExample],
) -> dict[Weight, Sensitivity]:
    """In units of the squared `tolerances`, the RMS error that each output may have."""
    affordable = _WORK_ALLOWED // max(work(calibration.graph.operations()), 1)
    probes = min(max(affordable, _FEWEST_PROBES), _MOST_PROBES)
    corrected_harms = dict.fromkeys(examples, 0.0)
    found = {
        each: Sensitivity(torch.zeros(len(each.tensor)), torch.zeros(each.tensor[0].numel()))
        for each in weights
    }
    nodes = [node for each in weights for node in (each.node, *correction.biases(each).values())]
    try:
        for gradients in _gradients(calibration, nodes, tolerances, probes) if nodes else ():
            for weight in (each for each in weights if each.node in gradients):
                gradient = correction.corrected_gradient(weight, gradients).flatten(1).nan_to_num(0, 0, 0)
                if weight in examples:
                    # Within a row these errors cancel, by as much as samples that were not fitted allow.
                    effects = (gradient * examples[weight].corrected_error.flatten(1)).sum(1)
                    corrected_harms[weight] += float(effects.square().sum()) / probes
                squares = gradient.square().nan_to_num_(0, 0)
                found[weight].rows += squares.sum(1) / probes
                found[weight].columns += squares.sum(0)
    except (RuntimeError, NotImplementedError):  # An operator has no derivative.
        return {weight: Sensitivity.relative(weight) for weight in weights}

    for weight, sensitivity in found.items():
        sensitivity.columns /= sensitivity.columns.sum().clamp(min=1e-30)
        sensitivity.inputs = sum(each.harm for each in roundings[weight]) / probes
        if weight in examples and (plain_harm := sensitivity.of(examples[weight].plain_error())):
            sensitivity.rows *= corrected_harms[weight] / plain_harm
        if weight.is_table:  # Other samples look up other rows, but some rows are in all of them.
            sensitivity.rows = (sensitivity.rows + sensitivity.rows.mean()) / 2
    # A weight that only decides something discrete has no gradient. It counts as the most delicate.
    worst = max((each.of(weight.tensor.float()) for weight, each in found.items()), default=0) or 1
    return {
        weight: each if each.rows.any() else Sensitivity.relative(weight, worst)
        for weight, each in found.items()
    }


def _gradients(
    calibration: Calibration, nodes: list[Node], tolerances: Mapping[str, float], probes: int
) -> Iterator[dict[Node, torch.Tensor]]:
    constants = calibration.graph.constants
    exact, prober = dict(constants), Prober(calibration, tolerances)
    leaves = [constants[node].detach().requires_grad_() for node in nodes]
    constants.update(zip(nodes, leaves, strict=True))
    try:
        for number in range(probes):
            found = prober.gradients(calibration.samples[number % len(calibration.samples)], lambda: leaves)
            yield {node: each for node, each in zip(nodes, found, strict=True) if each is not None}
    finally:
        constants.update(exact)
