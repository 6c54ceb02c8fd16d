"""Mends a program that won't lower, load or run, or that gives a wrong result."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.diagnosis.calls import Call
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.formats.executorch.lowering import keep_portable
from packhouse_workers.formats.executorch.program import lower
from packhouse_workers.formats.executorch.run import load as load_saved
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import PRODUCTS, origin, signature
from packhouse_workers.verify.runtime import Runtime

# Each trial lowers the whole model.
_MOST_TRIALS = 24


def mend_with_xnnpack(diagnosis: Diagnosis) -> None:
    load = partial(load_trial, "xnnpack")

    def avoid(calls: list[Call]) -> list[Call]:
        still = diagnosis.faults(partial(_load_without, lambda node: True), calls)
        mended = {signature(call.node) for call in calls} - set(still)
        _keep_portable(diagnosis, (n for n in diagnosis.graph.operations() if signature(n) in mended))
        return [call for call in calls if signature(call.node) in still]

    diagnosis.mend(load, avoid)
    if diagnosis.samples and not diagnosis.passes(load):
        _mend_combinations(diagnosis)


def _mend_combinations(diagnosis: Diagnosis) -> None:
    """XNNPACK also goes wrong where it fuses operators, or changes the layout between them."""
    nodes = diagnosis.graph.operations()
    trials = 0

    def passes_without(signatures: list[str]) -> bool:
        nonlocal trials
        trials += 1
        return diagnosis.passes(partial(_load_without, lambda node: signature(node) in signatures))

    # Portable products take a hundred times as long, so they are suspected last.
    groups = [node for node in nodes if node.target not in PRODUCTS], nodes
    candidates = (list(dict.fromkeys(map(signature, group))) for group in groups)
    if not (suspects := next(filter(passes_without, candidates), [])):
        return
    # The last of the shortest run of suspects that mends it is needed; the search goes on among the others.
    needed: list[str] = []
    while trials < _MOST_TRIALS and suspects:
        low, high = 0, len(suspects)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if passes_without(needed + suspects[:middle]) else (middle, high)
        needed.append(suspects[high - 1])
        suspects = [] if passes_without(needed) else suspects[: high - 1]
    _keep_portable(diagnosis, (node for node in nodes if signature(node) in needed + suspects))


def _keep_portable(diagnosis: Diagnosis, nodes: Iterable[Node]) -> None:
    for node in nodes:
        keep_portable(node)
        diagnosis.ledger.note("keep-portable", origin(node))


def load_trial(backend: str, graph: Graph, method: Method, folder: Path) -> Runtime:
    with (folder / "trial.pte").open("wb") as file:
        lower([(graph, method)], backend, {}).write_to_file(file)
    return load_saved(folder / "trial.pte")


def _load_without(is_kept_out: Callable[[Node], bool], graph: Graph, method: Method, folder: Path) -> Runtime:
    for node in filter(is_kept_out, graph.operations()):
        keep_portable(node)
    return load_trial("xnnpack", graph, method, folder)
