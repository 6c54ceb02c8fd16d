"""Brings every method of a capture into what a target can run."""

from collections.abc import Hashable

from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.boundary import Boundary, fit
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import Dialect, legalize
from packhouse_workers.sandbox import progress

Prepared = list[tuple[Graph, Method]]

# Each forked child has its own copy, and takes it out, since a conversion edits the graphs.
_done_ahead: dict[Hashable, tuple[Prepared, Ledger]] = {}


def prepare(capture: SavedCapture, dialect: Dialect, boundary: Boundary, ledger: Ledger) -> Prepared:
    if found := _done_ahead.pop(_key(capture, dialect, ledger), None):
        ledger.add(found[1])
        return found[0]
    prepared = []
    causes: list[Cause] = []
    for source in capture.methods:
        progress(message=f"repairing {source.name}")
        graph = Graph(capture.program(source))
        prepared.append((graph, fit(graph, source, boundary, ledger)))
        causes += legalize(graph, dialect, ledger)
    if causes:
        distinct: dict[tuple[str | None, ...], Cause] = {}
        for cause in causes:
            distinct.setdefault((cause.operator, cause.module, cause.source), cause)
        raise RefusedError(f"{dialect.name} can't run this model", list(distinct.values()))
    return prepared


def prepare_ahead(capture: SavedCapture, dialect: Dialect, boundary: Boundary, ledger: Ledger) -> None:
    """For the variants of a format, whose children are forked from this process."""
    _done_ahead[_key(capture, dialect, ledger)] = prepare(capture, dialect, boundary, ledger), ledger


def _key(capture: SavedCapture, dialect: Dialect, ledger: Ledger) -> Hashable:
    return capture.folder.path, tuple(each.name for each in capture.methods), dialect.name, ledger.skipped
