"""Tries recipes on repaired graphs, with each weight as it would be expanded, without converting."""

from collections.abc import Sequence

import torch

from packhouse_shared.config import Gates, Target
from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_shared.interface import Method
from packhouse_shared.manifest import OutputComparison
from packhouse_workers.compression.auto.sensitivity import InputRounding, RoundingExample, measure_sensitivity
from packhouse_workers.compression.auto.subject import Recipe, Sensitivity
from packhouse_workers.compression.bias import BiasCorrection
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.probing import output_peaks
from packhouse_workers.compression.rounding import RoundingCorrection
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.weights import GraphWeight, Weight, find_weights
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import work
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.judging import try_task
from packhouse_workers.tasks.parts.one_call import OneCallTask
from packhouse_workers.verify.gates import psnr_limit
from packhouse_workers.verify.measure import Measurement, measure
from packhouse_workers.verify.remembering import Remembering
from packhouse_workers.verify.runtime import Runtime

# Bounds a trial by multiplications and not by time, so that builds repeat.
_WORK_IN_A_TRIAL = 15 * 10**10
_FEWEST_SAMPLES = 4
# Rounding fits its samples closely, so trials are judged on every third one, which it has not seen.
_JUDGED_EVERY = 3


def _can_split(capture: SavedCapture, method: Method) -> bool:
    real = sum(info.real and info.calibration for info in capture.index.samples[method.name])
    return not method.state and real >= _JUDGED_EVERY * _FEWEST_SAMPLES


class Graphs:
    """It edits the graphs, so they are of no use afterwards."""

    corrects_bias = True

    def __init__(
        self,
        prepared: Sequence[tuple[Graph, Method]],
        target: Target,
        gates: Gates,
        storage: Storage,
        capture: SavedCapture,
        in_half: bool,
    ) -> None:
        self.storage, self._gates, self.in_half = storage, gates, in_half
        self.judges_on_unseen = all(_can_split(capture, method) for method in capture.methods)
        # Fitted to generated inputs, rounding would spend the accuracy that real ones need.
        self.corrects_rounding = target.correct_rounding or self.judges_on_unseen
        self._methods = [
            _Method(graph, method, storage, capture, self.corrects_rounding) for graph, method in prepared
        ]
        self.weights = [each.weights for each in self._methods]

    def other_bytes(self) -> int:
        total = 0
        for each in self._methods:
            own = {weight.node for weight in each.weights}
            total += sum(
                tensor.nbytes for node, tensor in each.calibration.graph.constants.items() if node not in own
            )
        return total // 2 if self.storage.computes_in_half else total

    def sensitivities(self) -> dict[Weight, Sensitivity]:
        return {
            weight: found
            for each in self._methods
            for weight, found in each.sensitivities(self._gates).items()
        }

    def measure(self, recipe: Recipe) -> list[Measurement]:
        return [each.measure(recipe, self.in_half) for each in self._methods]


class _Method:
    def __init__(
        self, graph: Graph, method: Method, storage: Storage, capture: SavedCapture, corrects_rounding: bool
    ) -> None:
        self._storage = storage
        self.weights = find_weights(graph)
        samples = capture.samples(method, calibration_only=True)
        learnt, places = list(samples), range(len(samples))
        if corrects_rounding and _can_split(capture, method):
            places = places[::_JUDGED_EVERY]
            del learnt[::_JUDGED_EVERY]
        learning = Calibration(graph, method, learnt)
        self._correction = BiasCorrection(learning, self.weights)
        self._rounding = RoundingCorrection(
            learning, self.weights if corrects_rounding else [], self._correction
        )
        affordable = max(_WORK_IN_A_TRIAL // max(work(graph.operations()), 1), _FEWEST_SAMPLES)
        self._places, self._folder = places[:affordable], capture.folder
        self.calibration = Calibration(graph, method, [samples[place] for place in self._places])
        task = load_task(capture.folder.assets)
        self._task = task if isinstance(task, OneCallTask) else None
        self._input_roundings = {weight: self._round_inputs(weight) for weight in self.weights}
        self._schemes = dict.fromkeys(self.weights, Scheme())

    def _round_inputs(self, weight: GraphWeight) -> list[InputRounding]:
        fx, roundings = self.calibration.graph.fx, []
        for layer in self._storage.integer_layers(weight, parse_scheme("int8")):
            roundings.append(InputRounding(by_rows=layer.target is torch.ops.aten.linear.default))
            with fx.inserting_before(layer):
                node = fx.call_function(roundings[-1], layer.args[:1])
            node.meta["val"] = layer.all_input_nodes[0].meta["val"]
            layer.update_arg(0, node)
        return roundings

    def sensitivities(self, gates: Gates) -> dict[Weight, Sensitivity]:
        def limit_db(output: str) -> float:
            return min(
                psnr_limit(OutputComparison(method=self.calibration.method.name, name=output), gates), 120
            )

        tolerances = {
            name: peak / 10 ** (limit_db(name) / 20) for name, peak in output_peaks(self.calibration).items()
        }
        examples = {weight: self._example(weight) for weight in self.weights if self._rounding.covers(weight)}
        return measure_sensitivity(
            self.calibration, self.weights, self._correction, self._input_roundings, tolerances, examples
        )

    def _example(self, weight: GraphWeight) -> RoundingExample:
        plain = self._storage.encode(weight, parse_scheme("int8"))
        corrected = self._rounding.correct(weight, plain).expanded() - weight.tensor
        return RoundingExample(lambda: plain.expanded() - weight.tensor.float(), corrected.bfloat16())

    def measure(self, recipe: Recipe, in_half: bool) -> Measurement:
        for weight in self.weights:
            scheme = self._storage.fitted(weight, recipe[weight.name])
            if scheme == self._schemes[weight]:
                continue
            self._schemes[weight] = scheme
            expanded = weight.tensor
            if scheme != Scheme():
                expanded = self._rounding.correct(weight, self._storage.encode(weight, scheme)).expanded()
            self.calibration.graph.constants[weight.node] = expanded.to(weight.tensor.dtype)
            self._correction.correct(weight, expanded)
            for rounding in self._input_roundings[weight]:
                rounding.is_on = scheme.kind == "int"
        runtime: Runtime = self.calibration.runtime(in_half)
        runtime = Remembering(runtime) if self._task else runtime
        found = measure(runtime, self.calibration.method, self.calibration.samples)
        if self._task and not any(output.problem for output in found.outputs):
            found.task = try_task(self._task, runtime, self._folder, self._places)
        return found
