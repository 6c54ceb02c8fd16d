"""Finds the operators that a target takes and then fails on, by running them alone against PyTorch."""

import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from pydantic import TypeAdapter

from packhouse_shared.config import Gates
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.manifest import OutputComparison
from packhouse_workers.diagnosis.calls import Call, record, side_by_side
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.nodes import signature, tensors_of
from packhouse_workers.ir.places import node_cause, summary
from packhouse_workers.ir.saved import SavedCapture, SavedSample
from packhouse_workers.repairs.boundary import Boundary, fit
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import Dialect, legalize
from packhouse_workers.sandbox import progress
from packhouse_workers.verify.gates import accuracy_gates
from packhouse_workers.verify.measure import measure
from packhouse_workers.verify.runtime import Runtime, to_feature

# One operator on the same operands differs from PyTorch's only by rounding.
_SOUND_DB, _SOUND_HALF_DB = 60, 35
# A rewrite may bring in another faulty operator.
_ROUNDS = 3
_MOST_TRIALS = 60
_MOST_SAMPLES = 4
_TRIAL_SECONDS = 900

# Packages a graph at full precision in a scratch folder, and loads it.
Load = Callable[[Graph, Method, Path], Runtime]
# How the outputs compare, or why there are none.
Outcome = list[OutputComparison] | str
_OUTCOME: TypeAdapter[Outcome] = TypeAdapter(Outcome)


def trial(load: Load, graph: Graph, method: Method, samples: Sequence[SavedSample]) -> Outcome:
    """In a fork, as a runtime may abort and a lowering may change the graph."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "outcome.json"
        if not (child := os.fork()):
            try:
                signal.alarm(_TRIAL_SECONDS)
                torch.set_num_threads(1)  # The parent's OpenMP threads don't exist here.
                report.write_bytes(_OUTCOME.dump_json(_outcome(load, graph, method, samples, Path(folder))))
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM:
            return f"gives no result in {_TRIAL_SECONDS} s"
        return _OUTCOME.validate_json(report.read_bytes()) if report.exists() else "crashes the process"


def _outcome(
    load: Load, graph: Graph, method: Method, samples: Sequence[SavedSample], folder: Path
) -> Outcome:
    try:
        return measure(load(graph, method, folder), method, samples).outputs
    except Exception as error:
        traceback.print_exc()
        return f"fails: {error if isinstance(error, RefusedError) else summary(error)}".replace(
            str(folder), ""
        )


def in_pytorch(graph: Graph, method: Method, folder: Path) -> Runtime:
    return Interpreter(graph, method)


@dataclass
class Diagnosis:
    """Of one repaired method."""

    capture: SavedCapture
    gates: Gates
    graph: Graph
    method: Method
    dialect: Dialect
    boundary: Boundary
    ledger: Ledger

    def __post_init__(self) -> None:
        self.samples = self.capture.samples(self.method, calibration_only=True)[:_MOST_SAMPLES]
        self._trials = 0

    def passes(self, load: Load) -> bool:
        outcome = trial(load, self.graph, self.method, self.samples)
        return not isinstance(outcome, str) and all(
            gate.passed for gate in accuracy_gates(outcome, self.gates)
        )

    def mend(self, load: Load, avoid: Callable[[list[Call]], list[Call]] = list) -> None:
        """`avoid` may mend calls in its own way, and gives those it didn't."""
        if not self.samples:
            return
        progress(message=f"running each operator of {self.method.name} alone")
        self._check_repairs()
        inputs = [to_feature(port, self.samples[0].inputs[port.name]) for port in self.method.inputs]
        tried: set[str] = set()
        causes: list[Cause] = []
        for _ in range(_ROUNDS):
            calls = record(self.graph, self.method, inputs, lambda node: signature(node) not in tried)
            tried.update(signature(call.node) for call in calls)
            found = self.faults(load, calls)
            left = avoid([call for call in calls if signature(call.node) in found])
            if not left:
                break
            self.graph.faults |= {signature(call.node): found[signature(call.node)] for call in left}
            causes = legalize(self.graph, self.dialect, self.ledger)
        # A fault may be harmless, as when it only orders ties in another way.
        if causes and not self.passes(load):
            raise RefusedError(f"{self.dialect.name} can't run this model correctly", causes)

    def faults(self, load: Load, calls: list[Call]) -> dict[str, str]:
        """By signature. A wrong result shows its call at once; a crash takes bisection."""
        if not calls or self._trials >= _MOST_TRIALS:
            return {}
        self._trials += 1
        graph, source, sample, owners = side_by_side(calls)
        method = fit(graph, source, self.boundary, Ledger())
        legalize(graph, self.dialect, Ledger())
        outcome = trial(load, graph, method, [sample])
        if not isinstance(outcome, str):
            problems = zip(owners, map(partial(_problem, sample), owners, outcome), strict=True)
            return {signature(call.node): problem for call, problem in problems if problem}
        if len(calls) == 1:
            return {signature(calls[0].node): outcome}
        middle = len(calls) // 2
        return self.faults(load, calls[:middle]) | self.faults(load, calls[middle:])

    def _check_repairs(self) -> None:
        """Where the repaired graph is wrong in PyTorch too, the runtime is not to blame."""
        if self.passes(in_pytorch):
            return
        inputs = list(self.samples[0].inputs.values())
        calls = record(Graph(self.capture.program(self.method)), self.method, inputs, lambda node: True)
        found = self.faults(in_pytorch, calls)
        hint = "write this step with simpler operators"
        causes = [
            node_cause(
                call.node, f"once repaired, {signature(call.node)} {found[signature(call.node)]}", hint
            )
            for call in calls
            if signature(call.node) in found
        ]
        if causes:
            raise RefusedError(f"{self.dialect.name} can't run this model correctly", causes)


def _problem(sample: SavedSample, call: Call, output: OutputComparison) -> str | None:
    if not sample.outputs[output.name].isfinite().any():
        return None
    if output.problem:
        return f"gives a result that {output.problem}"
    if output.psnr_db is None:
        return None if output.agreement == 1 else f"agrees with PyTorch in {output.agreement:.0%} of places"
    is_half = any(x.dtype in (torch.float16, torch.bfloat16) for x in tensors_of(call.node))
    is_sound = output.psnr_db >= (_SOUND_HALF_DB if is_half else _SOUND_DB)
    return None if is_sound else f"gives a wrong result ({output.psnr_db:.0f} dB)"
