"""Evens out a layer's input channels before they are rounded to int8, and makes up for it in the weight.

A few channels of a transformer's activations can be a hundred times the rest, which then round to nothing.
"""

import torch
from torch.fx import Node

from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.ir.annotations import WEIGHT_NAME
from packhouse_workers.repairs.ledger import Ledger

aten = torch.ops.aten
# The largest channel over the median one, from which balancing is worth a multiplication.
_UNEVEN = 4


def balance_activations(calibration: Calibration, layers: list[Node], ledger: Ledger) -> bool:
    """Says whether any layer changed."""
    graph, changed = calibration.graph, False
    peaks: dict[Node, torch.Tensor] = {}

    def see(layer: Node, x: torch.Tensor, _: torch.Tensor) -> None:
        peak = x.abs().reshape(-1, x.shape[-1]).amax(0)
        peaks[layer] = torch.maximum(peaks.get(layer, peak), peak)

    calibration.watch({layer for layer in layers if layer.target is aten.linear.default}, see)
    for layer, peak in peaks.items():
        x, weight, *_ = layer.args
        assert isinstance(weight, Node)
        typical = peak.median()
        if len(weight.users) > 1 or not 0 < typical * _UNEVEN < peak.max() < torch.inf:
            continue
        # The square root shares the unevenness equally between the input and the weight.
        factor = (peak / typical).clamp(min=1).sqrt()
        graph.constants[weight] = graph.constants[weight] * factor
        layer.update_arg(0, graph.insert(layer, torch.mul, x, graph.add_constant(layer.name, 1 / factor)))
        ledger.note("balance-activations", str(WEIGHT_NAME.of(weight)).removeprefix("model."))
        changed = True
    return changed
