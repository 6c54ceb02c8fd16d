"""Brings every method of a capture into what a target can run."""

from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method
from packhouse_shared.task_file import read_task_file
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs import norms
from packhouse_workers.repairs.boundary import Boundary, fit
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import Dialect, legalize
from packhouse_workers.sandbox import progress


def legal_graphs(
    capture: SavedCapture, dialect: Dialect, boundary: Boundary, ledger: Ledger
) -> list[tuple[Graph, Method]]:
    prepared, task = [], read_task_file(capture.folder.assets)
    causes: list[Cause] = []
    for source in capture.methods:
        progress(message=f"repairing {source.name}")
        graph = Graph(capture.program(source, allows_narrow=True))
        method = fit(graph, source, boundary, ledger)
        prepared.append((graph, method))
        causes += legalize(graph, dialect, ledger)
        if dialect.prefers_half and not causes:
            norms.steady_norms(graph, ledger)
            # A few channels of a model that writes run to thousands. Most others are spared the cost.
            at_risk = (
                norms.layer_norms(graph)
                if task and task.generation
                else norms.nearly_overflowing(graph, method, capture.example(source).inputs)
            )
            norms.steady_layer_norms(graph, at_risk, ledger)
    if causes:
        distinct: dict[tuple[str | None, ...], Cause] = {}
        for cause in causes:
            distinct.setdefault((cause.operator, cause.module, cause.source), cause)
        raise RefusedError(f"{dialect.name} can't run this model", list(distinct.values()))
    return prepared
