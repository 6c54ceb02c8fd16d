"""Compresses a model's graphs as its target says. Each format then writes the stored weights its own way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from packhouse_shared.config import Target
from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_shared.interface import Method
from packhouse_workers.compression.activations import quantize_activations
from packhouse_workers.compression.bias import BiasCorrection
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.overrides import check_overrides, overridden
from packhouse_workers.compression.own import own_weights
from packhouse_workers.compression.record import outstanding_weights
from packhouse_workers.compression.rounding import RoundingCorrection
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Stored
from packhouse_workers.compression.weights import GraphWeight, Weight, find_weights
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.sandbox import progress

AnyWeight = TypeVar("AnyWeight", bound=Weight)


@dataclass(frozen=True)
class Compressed:
    weight: GraphWeight
    scheme: Scheme
    stored: Stored


@dataclass(frozen=True)
class CompressedMethod:
    """Biases and activations are edited in the graph; the weights there stay exact."""

    graph: Graph
    method: Method
    weights: list[Compressed]


def requested_schemes(target: Target, weights: Sequence[AnyWeight]) -> dict[AnyWeight, Scheme]:
    """What the target asks for each weight, before a format fits it."""
    own, usual = (
        overridden(target.overrides, [weight.name for weight in weights]),
        parse_scheme(target.compression),
    )
    return {weight: own.get(weight.name, usual) for weight in weights}


def assign_schemes(
    target: Target, weights: Sequence[Weight], storage: Storage, converted: Converted
) -> dict[Weight, Scheme]:
    """The scheme of each weight that is compressed. The manifest gets the count of layers by scheme."""
    check_overrides(target.overrides, [weight.name for weight in weights])
    requested = requested_schemes(target, weights)
    schemes = {weight: storage.fitted(weight, scheme) for weight, scheme in requested.items()}
    layers = Counter({weight.name: str(scheme) for weight, scheme in schemes.items()}.values())
    converted.details["layers"] = dict(sorted(layers.items()))
    if not weights:
        converted.warnings.append("no weight is large enough to compress")
    return {weight: scheme for weight, scheme in schemes.items() if scheme != Scheme()}


def compress(
    prepared: Sequence[tuple[Graph, Method]],
    target: Target,
    storage: Storage,
    capture: SavedCapture,
    converted: Converted,
) -> list[CompressedMethod]:
    own = {
        graph: [Compressed(*each) for each in own_weights(graph, target, storage, converted.warnings)]
        for graph, _ in prepared
    }
    if target.schemes == {Scheme()} and not target.correct_bias:
        return [CompressedMethod(graph, method, own[graph]) for graph, method in prepared]
    found = [find_weights(graph) for graph, _ in prepared]
    schemes = assign_schemes(target, [weight for each in found for weight in each], storage, converted)
    results = []
    for (graph, method), weights in zip(prepared, found, strict=True):
        progress(message=f"compressing {method.name}")
        chosen = [
            Compressed(each, schemes[each], storage.encode(each, schemes[each]))
            for each in weights
            if each in schemes
        ]
        calibrated = _calibrate(graph, method, chosen, target, storage, capture, converted)
        results.append(CompressedMethod(graph, method, calibrated + own[graph]))
    converted.details["weights"] = outstanding_weights(
        (each.weight, each.scheme, each.stored) for result in results for each in result.weights
    )
    return results


def _calibrate(
    graph: Graph,
    method: Method,
    chosen: list[Compressed],
    target: Target,
    storage: Storage,
    capture: SavedCapture,
    converted: Converted,
) -> list[Compressed]:
    weights = [each.weight for each in chosen]
    static = [
        layer
        for each in chosen
        if each.scheme.activations == "static"
        for layer in storage.integer_layers(each.weight, each.scheme)
    ]
    if not static and not (chosen and (target.correct_bias or target.correct_rounding)):
        return chosen
    note_calibration(capture, method, converted)
    calibration = Calibration(graph, method, capture.samples(method, calibration_only=True))
    # All learn from the exact model, so the biases change last.
    biases = BiasCorrection(calibration, weights if target.correct_bias else [])
    if target.correct_rounding:
        rounding = RoundingCorrection(calibration, weights, biases)
        chosen = [replace(each, stored=rounding.correct(each.weight, each.stored)) for each in chosen]
    quantize_activations(calibration, static)
    if target.correct_bias:
        for each in chosen:
            biases.correct(each.weight, each.stored.expanded())
    return chosen


def note_calibration(capture: SavedCapture, method: Method, converted: Converted) -> None:
    """For whatever learns from the method's samples, so that they are left out of verification."""
    converted.calibrated = True
    if not any(info.real and info.calibration for info in capture.index.samples[method.name]):
        converted.warnings.append(
            f"{method.name} was calibrated on generated inputs only, and may do worse on real ones; "
            "give `samples`"
        )
