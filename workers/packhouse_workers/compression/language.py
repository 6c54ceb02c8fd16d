"""Compresses a model that writes text, by all that its calibration cases show.

Each layer's inputs are evened out, its scales are searched by what matters to it, and its rounding makes up
for itself. Under `int4`, the tables and the layers that would do the most harm get 8 bits.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_shared.config import Target
from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_shared.interface import Method
from packhouse_workers.compression import rounding
from packhouse_workers.compression.apply import Compressed, CompressedMethod, assign_schemes
from packhouse_workers.compression.balance import shift_to_weights
from packhouse_workers.compression.encode import encode
from packhouse_workers.compression.overrides import overridden
from packhouse_workers.compression.record import outstanding_weights
from packhouse_workers.compression.rehearsal import Rehearsal
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.weights import GraphWeight, Weight, find_weights
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.sandbox import progress
from packhouse_workers.tasks.cases import load_cases, read_saved
from packhouse_workers.tasks.parts.writing import WritingTask

aten = torch.ops.aten
_INT4, _INT8 = parse_scheme("int4"), parse_scheme("int8")
_IN_CHANNELS = parse_scheme("int4-channel")
# How much larger than in plain int4 the layers may be, all together.
_ALLOWANCE, _SECOND_ALLOWANCE = 0.2, 0.35
_BYTES_IN_INT4 = 4.5 / 8
# Of a layer's rows, so many stand for all where schemes are compared.
_SAMPLED_ROWS = 96
# Weights round best with even columns, and inputs with even channels; this is between the two.
_INPUTS_SHARE, _MOST_SHIFTED = 0.3, 8


@dataclass(frozen=True)
class _Layer:
    weight: GraphWeight
    # None where no case reached it.
    plan: rounding.Plan | None = None
    harm_of_outputs: Tensor | None = None


@dataclass(frozen=True)
class WritersRecipe:
    task: WritingTask
    target: Target
    storage: Storage
    capture: SavedCapture
    ledger: Ledger
    converted: Converted

    def compress(
        self, prepared: Sequence[tuple[Graph, Method]], is_second_try: bool
    ) -> list[CompressedMethod]:
        found = {weight: graph for graph, _ in prepared for weight in find_weights(graph)}
        schemes = assign_schemes(self.target, list(found), self.storage, self.converted)
        layers = {weight: _Layer(weight) for weight in found if weight in schemes}
        if learning := [weight for weight in layers if self._learns(weight, schemes[weight])]:
            rehearsal = Rehearsal(prepared, [weight.layers[0] for weight in learning])
            self._rehearse(rehearsal)
            by_input: dict[Node, list[GraphWeight]] = defaultdict(list)
            for weight in learning:
                by_input[weight.layers[0].all_input_nodes[0]].append(weight)
            for x, weights in by_input.items():
                layers |= zip(weights, self._learnt(found[weights[0]], x, weights, rehearsal), strict=True)
        if parse_scheme(self.target.compression) == _INT4:
            own = overridden(self.target.overrides, [weight.name for weight in found])
            free = {weight: layer for weight, layer in layers.items() if weight.name not in own}
            widens = is_second_try and self.ledger.allows("widen-layers")
            schemes |= _allot(free, self.storage, widens)
            if widens:
                self.ledger.note("widen-layers", "more of the most harmful layers, in int8")
            named = {weight.name: str(schemes.get(weight, Scheme())) for weight in found}
            self.converted.details["layers"] = dict(sorted(Counter(named.values()).items()))

        progress(message="rounding the weights")
        done = {weight: _compressed(layer, schemes[weight], self.storage) for weight, layer in layers.items()}
        self.converted.details["weights"] = outstanding_weights(
            (x.weight, x.scheme, x.stored) for x in done.values()
        )
        return [
            CompressedMethod(graph, method, [each for weight, each in done.items() if found[weight] is graph])
            for graph, method in prepared
        ]

    def _learns(self, weight: GraphWeight, scheme: Scheme) -> bool:
        """Weights in 8 bits gain nothing from it, unless their inputs are rounded too."""
        uses = [user.target for user in weight.node.users if user.target is not aten.embedding.default]
        is_one_linear = bool(weight.layers) and uses == [aten.linear.default]
        return is_one_linear and (_is_corrected(scheme) or bool(self.storage.integer_layers(weight, scheme)))

    def _rehearse(self, rehearsal: Rehearsal) -> None:
        progress(message="calibrating")
        folder = self.capture.folder
        saved = read_saved(folder)
        for case in load_cases(
            folder, [*(each for each in saved.cases if each.calibration), *saved.rehearsals]
        ):
            self.task.rehearse(rehearsal, case)
            self.converted.calibrated = True
        if not self.converted.calibrated:
            self.converted.warnings.append(
                "there was nothing to calibrate on, so the weights are plainly rounded"
            )

    def _learnt(
        self, graph: Graph, x: Node, weights: list[GraphWeight], rehearsal: Rehearsal
    ) -> list[_Layer]:
        """For the layers of one input."""
        if not (moments := rehearsal.moments(x)) or not moments.rows:
            return list(map(_Layer, weights))
        scatters = list(moments.scatters(None))
        harms = [rehearsal.harm_of_outputs(weight.layers[0]) for weight in weights]
        factor = torch.ones(weights[0].tensor.shape[1])
        if self.ledger.allows("balance-activations"):
            factor = _evening_factor(torch.cat([each.diagonal() for each in scatters]), weights)
            weights = shift_to_weights(graph, x, weights, factor)
        plan = rounding.Plan(scatters, moments.rows, factor)
        return [_Layer(weight, plan, harm) for weight, harm in zip(weights, harms, strict=True)]


def _is_corrected(scheme: Scheme) -> bool:
    return 0 < scheme.bits < 8 and not scheme.pruned


def _evening_factor(squares: Tensor, weights: list[GraphWeight]) -> Tensor:
    of_weights = sum(weight.tensor.square().sum(0) for weight in weights)
    ratios = (squares.clamp(min=0) ** _INPUTS_SHARE / of_weights ** (1 - _INPUTS_SHARE)).sqrt()
    return (ratios / ratios.nanmedian()).nan_to_num(1, 1, 1).clamp(1 / _MOST_SHIFTED, _MOST_SHIFTED)


def _allot(layers: Mapping[GraphWeight, _Layer], storage: Storage, widens: bool) -> dict[Weight, Scheme]:
    """Gives int8 to the layers where it does the most good for its bytes."""
    chosen: dict[Weight, Scheme] = {weight: _INT8 for weight in layers if weight.is_table}
    steps, left, allowance = [], 0.0, _SECOND_ALLOWANCE if widens else _ALLOWANCE
    for weight, layer in layers.items():
        if weight in chosen or not layer.plan or layer.harm_of_outputs is None:
            continue
        # XNNPACK is twice as fast without blocks, and what their scales took goes to more layers in int8.
        is_fast = storage.integer_layers(weight, _IN_CHANNELS) and not widens
        chosen[weight] = storage.fitted(weight, _IN_CHANNELS if is_fast else _INT4)
        (size, harm), (more, less) = (_cost(layer, each, storage) for each in (chosen[weight], _INT8))
        left += (1 + allowance) * weight.tensor.numel() * _BYTES_IN_INT4 - size
        if more > size:
            steps.append(((harm - less) / (more - size), more - size, weight))
    for _, size, weight in sorted(steps, key=lambda step: -step[0]):
        if size <= left:
            chosen[weight], left = _INT8, left - size
    return chosen


def _cost(layer: _Layer, scheme: Scheme, storage: Storage) -> tuple[float, float]:
    """Its bytes, and the KL divergence that it would add."""
    assert layer.plan and layer.harm_of_outputs is not None
    step = max(len(layer.weight.tensor) // _SAMPLED_ROWS, 1)
    rows, spreads = layer.weight.tensor[::step].contiguous(), layer.plan.spreads
    stored = encode(rows, 0, scheme, storage.float_type(layer.weight, scheme), spreads)
    errors = (stored.expanded() - rows).square() @ spreads
    size = stored.size_bytes * len(layer.weight.tensor) / len(rows)
    return size, float(errors.mean() * layer.harm_of_outputs.sum())


def _compressed(layer: _Layer, scheme: Scheme, storage: Storage) -> Compressed:
    weight = layer.weight
    if not layer.plan or not _is_corrected(scheme):
        return Compressed(weight, scheme, storage.encode(weight, scheme))
    stored = encode(weight.tensor, 0, scheme, storage.float_type(weight, scheme), layer.plan.spreads)
    return Compressed(weight, scheme, layer.plan.correct(weight.tensor, stored))
