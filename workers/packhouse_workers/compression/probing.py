"""Gradients of a random projection of the outputs. Squared, they give the harm of a small change."""

import math
from collections.abc import Callable, Collection, Mapping

import torch
from torch.fx import Node

from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.verify.compare import MASK_MAGNITUDE
from packhouse_workers.verify.runtime import to_feature


def output_peaks(calibration: Calibration) -> dict[str, float]:
    """Of the outputs that are not integers, and not all zero."""
    peaks = {}
    for port in calibration.method.outputs:
        outputs = torch.cat([sample.outputs[port.name].flatten() for sample in calibration.samples])
        if outputs.is_floating_point() or outputs.is_complex():
            sizes = outputs.abs().double().nan_to_num(0)
            if (sizes := sizes[sizes < MASK_MAGNITUDE]).any():
                peaks[port.name] = float(sizes.max())
    return peaks


class Prober:
    def __init__(self, calibration: Calibration, units: Mapping[str, float]) -> None:
        """An RMS error of its unit counts the same in every output."""
        self._method, self._units = calibration.method, units
        self.runtime = calibration.runtime()
        self._generator = torch.Generator().manual_seed(0)

    def gradients(
        self, sample: SavedSample, of: Callable[[], list[torch.Tensor]]
    ) -> list[torch.Tensor | None]:
        """`of` is asked for its tensors once the sample has run."""
        if sample.info.fresh:
            self.runtime.reset()
        with torch.enable_grad():
            results = self.runtime.run(self._method, self._features(sample))
            projections = [
                self._projection(results[port.feature.name], self._units[port.name])
                for port in self._method.outputs
                if port.feature and port.name in self._units and results[port.feature.name].requires_grad
            ]
            if not (tensors := of()) or not projections:
                return [None] * len(tensors)
            # A state carries the steps before, so their graph must stay.
            keep = bool(self._method.state)
            return list(torch.autograd.grad(projections, tensors, retain_graph=keep, allow_unused=True))

    def _features(self, sample: SavedSample) -> dict[str, torch.Tensor]:
        features = {
            port.feature.name: to_feature(port, sample.inputs[port.name])
            for port in self._method.inputs
            if port.feature
        }
        # So that the first layer's input has a gradient too.
        return {
            name: each.detach().requires_grad_(each.is_floating_point()) for name, each in features.items()
        }

    def _projection(self, output: torch.Tensor, unit: float) -> torch.Tensor:
        output = torch.view_as_real(output) if output.is_complex() else output
        values = output[output.abs() < MASK_MAGNITUDE].float()
        signs = torch.randint(2, values.shape, generator=self._generator) * 2 - 1
        return (values * signs).sum() / (unit * math.sqrt(max(len(values), 1)))


def watch_gradients(
    calibration: Calibration,
    layers: Collection[Node],
    see: Callable[[Node, torch.Tensor, torch.Tensor | None], None],
) -> None:
    """`see` gets each layer, its first operand and its result's gradient, if it has one, on every sample."""
    prober, seen = (
        Prober(calibration, output_peaks(calibration)),
        list[tuple[Node, torch.Tensor, torch.Tensor]](),
    )

    def watcher(node: Node, values: dict[Node, torch.Tensor], result: torch.Tensor) -> None:
        if node in layers:
            seen.append((node, values[node.all_input_nodes[0]].detach(), result.requires_grad_()))

    prober.runtime.watcher = watcher
    for done, sample in enumerate(calibration.samples):
        try:
            gradients = prober.gradients(sample, lambda: [result for *_, result in seen])
        except (RuntimeError, NotImplementedError):  # An operator has no derivative.
            rest = Calibration(calibration.graph, calibration.method, calibration.samples[done:])
            return rest.watch(layers, lambda layer, x, _: see(layer, x, None))
        for (layer, x, _), gradient in zip(seen, gradients, strict=True):
            see(layer, x, gradient)
        seen.clear()
    return None
