"""Chooses a target's recipe, and compresses by it."""

from dataclasses import dataclass, field
from typing import Protocol

from packhouse_shared.config.schemes import AUTO
from packhouse_shared.details import RecipeKeys
from packhouse_shared.interface import Method
from packhouse_workers.compression.apply import CompressedMethod, compress
from packhouse_workers.compression.auto import Budget, Graphs, mend
from packhouse_workers.compression.auto.mending import Mended
from packhouse_workers.compression.balance import balance
from packhouse_workers.compression.language import WritersRecipe
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats.backend import AnyBackend, DirectBackend, GraphBackend
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import legal_graphs
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.parts.writing import WritingTask


class Choice(Protocol):
    def recipe(self) -> RecipeKeys:
        """The keys that it sets on the target."""

    def settles_for(self, size_bytes: int) -> bool:
        """If not, `recipe` now gives a smaller one."""

    def explained(self, converted: Converted) -> Converted: ...


@dataclass
class _Named:
    """The target's own scheme, as it is or mended."""

    mended: Mended = field(default_factory=Mended)
    ledger: Ledger = field(default_factory=Ledger)

    def recipe(self) -> RecipeKeys:
        return self.mended.keys

    def settles_for(self, size_bytes: int) -> bool:
        return True

    def explained(self, converted: Converted) -> Converted:
        converted.repairs += self.ledger.repairs()
        converted.causes += self.mended.causes
        return converted


class _InTurn:
    """`auto` for a model that writes text, whose int4 already gives each layer the width that it needs."""

    def __init__(self, backend: GraphBackend) -> None:
        known, gates = set(map(str, backend.storage.choices())), backend.job.gates
        self._schemes: list[str] = [name for name in ("int4", "int8", "none") if name in known]
        self._limit = gates.max_size
        self._at = len(self._schemes) - 1 if self._limit and not gates.limits_accuracy else 0

    def recipe(self) -> RecipeKeys:
        return {"compression": self._schemes[self._at]}

    def settles_for(self, size_bytes: int) -> bool:
        if self._at and self._limit and size_bytes > self._limit:
            self._at -= 1
            return False
        return True

    def explained(self, converted: Converted) -> Converted:
        converted.details["recipe"], converted.plain_schemes = self.recipe(), self._schemes[self._at + 1 :]
        return converted


def choose_recipe(backend: AnyBackend) -> tuple[Choice, frozenset[Remedy]]:
    """With the remedies that are still needed. A search uses the back end up."""
    job = backend.job
    if job.target.compression == AUTO:
        writes = isinstance(load_task(job.capture.folder.assets), WritingTask)
        if writes and isinstance(backend, GraphBackend):
            return _InTurn(backend), job.remedies
        return _search(backend), job.remedies
    if isinstance(backend, DirectBackend) or not _is_to_be_mended(backend):
        return _Named(), job.remedies
    graphs, storage = _graphs(backend), backend.storage
    _balance(backend, graphs)
    subject = Graphs(graphs, job.target, job.gates, storage, job.capture, storage.computes_in_half)
    ledger = Ledger(job.target.skip_repairs)
    mended = mend(subject, job.target, job.gates, job.capture, ledger)
    return _Named(mended, ledger), job.remedies - {
        Remedy.KEEP_FP32
    } if mended.half_is_enough else job.remedies


def compress_by_recipe(backend: GraphBackend, graphs: list[tuple[Graph, Method]]) -> list[CompressedMethod]:
    job, task = backend.job, load_task(backend.job.capture.folder.assets)
    if not isinstance(task, WritingTask):
        if Remedy.SPARE_ACTIVATIONS in job.remedies:
            _balance(backend, graphs)
    elif job.target.is_lossy:
        recipe = WritersRecipe(
            task, job.target, backend.storage, job.capture, backend.ledger, backend.converted
        )
        return recipe.compress(graphs, is_second_try=Remedy.MEND_SCHEME in job.remedies)
    return compress(graphs, job.target, backend.storage, job.capture, backend.converted)


def _is_to_be_mended(backend: GraphBackend) -> bool:
    job = backend.job
    if not (Remedy.MEND_SCHEME in job.remedies and job.target.is_lossy):
        return False
    task = load_task(job.capture.folder.assets)
    return backend.ledger.allows("correct-weights") and (task is None or task.compares_tensors)


def _search(backend: AnyBackend) -> Budget:
    job = backend.job
    if isinstance(backend, DirectBackend):
        subject = backend.subject()
    else:
        # What is kept in fp32 is chosen later, so fp16's own error is left to that.
        in_half = backend.storage.computes_in_half and Remedy.KEEP_FP32 not in job.remedies
        subject = Graphs(_graphs(backend), job.target, job.gates, backend.storage, job.capture, in_half)
    return Budget(subject, job.target, job.gates, job.capture, Remedy.WIDEN_MARGIN in job.remedies)


def _graphs(backend: GraphBackend) -> list[tuple[Graph, Method]]:
    return legal_graphs(backend.job.capture, backend.dialect, backend.boundary, backend.ledger)


def _balance(backend: GraphBackend, graphs: list[tuple[Graph, Method]]) -> None:
    job = backend.job
    for graph, method in graphs:
        balance(graph, method, job.target, backend.storage, job.capture, backend.ledger, backend.converted)
