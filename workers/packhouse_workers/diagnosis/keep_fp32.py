"""Finds where fp16's error enters, and the fewest operators that must stay in fp32."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.config import Gates
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.manifest import OutputComparison
from packhouse_workers.diagnosis.decisions import leading_to_decisions
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.half import HalfInterpreter
from packhouse_workers.ir.nodes import computes, overloads, tensors_in, tensors_of, work
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.verify.gates import FP16_MARGIN_DB, accuracy_gates, psnr_limit
from packhouse_workers.verify.measure import measure

aten = torch.ops.aten
_KEEP_SIZE = overloads(aten.abs, aten.amax, aten.clamp, aten.reshape, aten._to_copy)
# Bounds the search by multiplications and not by time, so that builds repeat.
_WORK_ALLOWED = 10**12
_FEWEST_TRIALS, _MOST_TRIALS = 24, 200
# Another input may take a value from here past fp16's end. Anything larger than these is a mask.
_NEAR_THE_END, _LARGEST_VALUE = 2.0**14, 1e8


def fewest_in_fp32(
    graph: Graph,
    method: Method,
    samples: Sequence[SavedSample],
    gates: Gates,
    already: set[Node],
    clamps: bool,
) -> list[Node]:
    runtime = HalfInterpreter(graph, method, clamps)
    everything = graph.operations()

    def trial(nodes: Sequence[Node]) -> list[OutputComparison] | None:
        runtime.in_fp32 = already.union(nodes)
        try:
            return measure(runtime, method, samples).outputs
        except (IndexError, RuntimeError):  # An index computed from NaN.
            return None

    errors: dict[Node, float] = defaultdict(float)
    large: set[Node] = set()

    def watch(node: Node, values: dict[Node, Any], result: Any) -> None:
        _note_own_error(runtime, errors, node, values, result)
        if any(map(_nears_the_end, tensors_in(result))):
            large.add(node)

    runtime.watcher = watch
    best = trial(everything)
    runtime.watcher = None
    at_risk = [node for node in _around(everything, large) if node not in already and computes(node)]
    missed = [gate.message for gate in accuracy_gates(best or [], gates) if not gate.passed]
    if best is None or missed:
        raise RefusedError(
            f"fp16 is not the cause: with every operator in fp32, {'; '.join(missed) or 'it fails'}"
        )

    def is_enough(nodes: Sequence[Node]) -> bool:
        outputs = trial([*at_risk, *nodes])
        return outputs is not None and all(_is_near(*pair, gates) for pair in zip(outputs, best, strict=True))

    if is_enough([]):
        # The miss is too rare to show on these samples, as a flipped decision is.
        return at_risk or [node for node in leading_to_decisions(graph) if node not in already]
    suspects = sorted((node for node in errors if node not in already), key=lambda node: -errors[node])
    count = 1
    while count < len(suspects) and not is_enough(suspects[:count]):
        count *= 2
    trials = _WORK_ALLOWED // max(work(everything) * len(samples), 1)
    needed = _pruned(suspects[:count], is_enough, min(max(trials, _FEWEST_TRIALS), _MOST_TRIALS))
    kept = {*at_risk, *needed}
    return [node for node in everything if node in kept]


def _nears_the_end(tensor: torch.Tensor) -> bool:
    sizes = tensor.abs() if tensor.is_floating_point() else torch.zeros(0)
    return bool(((sizes > _NEAR_THE_END) & (sizes < _LARGEST_VALUE)).any())


def _around(everything: list[Node], large: set[Node]) -> list[Node]:
    """With their users and all of a residual sum, which some rare token may make large much earlier."""
    found, sums = set(large), {node for node in large if node.target is aten.add.Tensor}
    for node in reversed(everything):
        if node in sums:
            found.update(each for each in node.all_input_nodes if each.target is not aten.embedding.default)
            sums.update(each for each in node.all_input_nodes if each.target is aten.add.Tensor)
    for node in everything:
        # The sizes that a norm compares are as large as its input.
        if node.target in _KEEP_SIZE and not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return [node for node in everything if not found.isdisjoint([node, *node.all_input_nodes])]


def _is_near(output: OutputComparison, best: OutputComparison, gates: Gates) -> bool:
    if output.problem:
        return False
    if output.psnr_db is not None and best.psnr_db is not None:
        return output.psnr_db >= min(psnr_limit(output, gates) + FP16_MARGIN_DB, best.psnr_db - 1)
    return (output.agreement or 0) >= (best.agreement or 0)


def _note_own_error(
    runtime: HalfInterpreter, errors: dict[Node, float], node: Node, values: dict[Node, Any], result: Any
) -> None:
    """The error that the operator adds in fp16, when its inputs are still right."""
    if not computes(node) or not any(tensor.is_floating_point() for tensor in tensors_of(node)):
        return
    for exact, rounded in zip(tensors_in(result), tensors_in(runtime.in_half(node, values)), strict=True):
        exact, rounded = exact.double(), rounded.double()
        difference = torch.where(exact == rounded, 0, exact - rounded)
        error = float(difference.norm() / (exact.nan_to_num(0, 0, 0).norm() + 1e-300))
        errors[node] = max(errors[node], math.inf if math.isnan(error) else error)


def _pruned(nodes: list[Node], is_enough: Callable[[Sequence[Node]], bool], trials: int) -> list[Node]:
    """Drops ever smaller runs of the least suspect operators, while what is left is enough."""
    size = len(nodes) // 2
    while size and trials:
        for end in range(len(nodes), 0, -size):
            rest = nodes[: max(end - size, 0)] + nodes[end:]
            if trials and rest:
                trials -= 1
                nodes = rest if is_enough(rest) else nodes
        size //= 2
    return nodes
