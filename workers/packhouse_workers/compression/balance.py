"""Evens out a layer's input channels before they are rounded to int8, and makes up for it in the weight.

A few channels of a transformer's activations can be a hundred times the rest, which then round to nothing.
"""

from dataclasses import replace

import torch
from torch.fx import Node

from packhouse_shared.config import Target
from packhouse_shared.interface import Method
from packhouse_workers.compression.apply import note_calibration, requested_schemes
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.weights import GraphWeight, find_weights
from packhouse_workers.ir.annotations import WEIGHT_NAME
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger

aten = torch.ops.aten
# The largest channel over the median one, from which balancing is worth a multiplication.
_UNEVEN = 4


def balance(
    graph: Graph,
    method: Method,
    target: Target,
    storage: Storage,
    capture: SavedCapture,
    ledger: Ledger,
    converted: Converted,
) -> None:
    schemes = requested_schemes(target, find_weights(graph))
    layers = [layer for weight, scheme in schemes.items() for layer in storage.integer_layers(weight, scheme)]
    if layers and ledger.allows("balance-activations"):
        calibration = Calibration(graph, method, capture.samples(method, calibration_only=True))
        if _balance_layers(calibration, layers, ledger):
            note_calibration(capture, method, converted)


def _balance_layers(calibration: Calibration, layers: list[Node], ledger: Ledger) -> bool:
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


def shift_to_weights(
    graph: Graph, x: Node, weights: list[GraphWeight], factor: torch.Tensor
) -> list[GraphWeight]:
    """Divides the layers' input by `factor`, and gives their weights multiplied by it."""
    layers = [weight.layers[0] for weight in weights]
    gain = _own_gain(graph, x) if set(x.users) == set(layers) else None
    if gain:
        graph.constants[gain] = graph.constants[gain] / factor
    else:
        inverse = graph.add_constant(x.name, 1 / factor)
        divided = add_call(
            graph, x.next if x.op != "placeholder" else graph.operations()[0], aten.mul.Tensor, x, inverse
        )
        for layer in layers:
            layer.update_arg(0, divided)
    for weight in weights:
        graph.constants[weight.node] = weight.tensor * factor
        # A table that is tied to the last layer is changed with it.
        for lookup in [user for user in weight.node.users if user not in layers]:
            restored = add_call(
                graph, lookup.next, aten.mul.Tensor, lookup, graph.add_constant(x.name, 1 / factor)
            )
            lookup.replace_all_uses_with(restored, lambda user, new=restored: user is not new)  # type: ignore[misc]
    return [replace(weight, tensor=graph.constants[weight.node]) for weight in weights]


def _own_gain(graph: Graph, x: Node) -> Node | None:
    """A norm ends by multiplying each channel, which can take the division in."""
    gains = [each for each in x.all_input_nodes if each in graph.constants and len(each.users) == 1]
    is_gain = x.target is aten.mul.Tensor and len(gains) == 1 and value(gains[0]).shape == value(x).shape[-1:]
    return gains[0] if is_gain else None
