"""The child process that converts a capture to one target."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.hashing import size_of
from packhouse_workers.compression.apply import compress
from packhouse_workers.compression.auto import Budget, Graphs, mend
from packhouse_workers.compression.balance import balance
from packhouse_workers.compression.language import WritersRecipe
from packhouse_workers.compression.realism import check_realism
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import backend_for
from packhouse_workers.formats.backend import AnyBackend, Conversion, DirectBackend, LoweringError
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import legal_graphs
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.parts.writing import WritingTask


def convert(
    config: dict[str, Any], target: str, capture: str, path: str, remedies: list[str]
) -> dict[str, Any]:
    build, saved = BuildConfig.model_validate(config), SavedCapture(CaptureFolder(Path(capture)))
    job = Conversion(build, build.target(target), saved, Path(path), frozenset(map(Remedy, remedies)))
    warnings = check_realism(saved.index) if job.target.is_lossy else []
    converted = drive(job)
    converted.warnings += warnings
    return converted.model_dump(mode="json")


@torch.no_grad()
def drive(job: Conversion) -> Converted:
    """Writes the target's own recipe, or each that `auto` offers until one fits in `max_size`."""
    if job.target.compression != AUTO:
        return _write_mended(job) if Remedy.MEND_SCHEME in job.remedies else _write(job)
    budget = _search(job)
    while True:
        converted = _write(replace(job, target=job.target.model_copy(update=budget.recipe())))
        if budget.settles_for(size_of(job.path)):
            return budget.explained(converted)
        _clear(job.path.parent)


def _write_mended(job: Conversion) -> Converted:
    backend, capture = _backend(job), job.capture
    task = load_task(capture.folder.assets)
    is_mendable = job.target.is_lossy and (task is None or task.compares_tensors)
    if isinstance(backend, DirectBackend) or not is_mendable or not backend.ledger.allows("correct-weights"):
        return _write(job)
    graphs = legal_graphs(capture, backend.dialect, backend.boundary, backend.ledger)
    for graph, method in graphs:
        balance(graph, method, job.target, backend.storage, capture, backend.ledger, backend.converted)
    ledger = Ledger(job.target.skip_repairs)
    subject = Graphs(
        graphs, job.target, job.gates, backend.storage, capture, backend.storage.computes_in_half
    )
    mended = mend(subject, job.target, job.gates, capture, ledger)
    del subject, graphs
    remedies = job.remedies - {Remedy.KEEP_FP32} if mended.half_is_enough else job.remedies
    converted = _write(replace(job, target=job.target.model_copy(update=mended.keys), remedies=remedies))
    converted.repairs += ledger.repairs()
    converted.causes = mended.causes
    return converted


def _write(job: Conversion) -> Converted:
    """Legalizes, diagnoses if asked, compresses and emits."""
    backend, capture = _backend(job), job.capture
    if isinstance(backend, DirectBackend):
        backend.write()
    else:
        ledger, converted = backend.ledger, backend.converted
        dialect = replace(backend.dialect, keeps_rounding=not job.target.objection("int8-static"))
        graphs = legal_graphs(capture, dialect, backend.boundary, ledger)
        task = load_task(capture.folder.assets)
        writer = task if isinstance(task, WritingTask) else None
        for graph, method in graphs:
            if Remedy.FIND_FAULTS in job.remedies:
                backend.mend(
                    Diagnosis(capture, job.gates, graph, method, backend.dialect, backend.boundary, ledger)
                )
            if Remedy.SPARE_ACTIVATIONS in job.remedies and not writer:
                balance(graph, method, job.target, backend.storage, capture, ledger, converted)
        if writer and job.target.is_lossy:
            recipe = WritersRecipe(writer, job.target, backend.storage, capture, ledger, converted)
            compressed = recipe.compress(graphs, is_second_try=Remedy.MEND_SCHEME in job.remedies)
        else:
            compressed = compress(graphs, job.target, backend.storage, capture, converted)
        try:
            backend.emit(compressed)
        except LoweringError:
            if Remedy.FIND_FAULTS in job.remedies:
                raise
            _clear(job.path.parent)
            return _write(replace(job, remedies=job.remedies | {Remedy.FIND_FAULTS}))
    backend.converted.repairs += backend.ledger.repairs()
    return backend.converted


def _search(job: Conversion) -> Budget:
    backend, is_cautious = _backend(job), Remedy.WIDEN_MARGIN in job.remedies
    if isinstance(backend, DirectBackend):
        return Budget(backend.subject(), job.target, job.gates, job.capture, is_cautious)
    graphs = legal_graphs(job.capture, backend.dialect, backend.boundary, backend.ledger)
    # What is kept in fp32 is chosen later, so fp16's own error is left to that.
    in_half = backend.storage.computes_in_half and Remedy.KEEP_FP32 not in job.remedies
    subject = Graphs(graphs, job.target, job.gates, backend.storage, job.capture, in_half)
    return Budget(subject, job.target, job.gates, job.capture, is_cautious)


def _backend(job: Conversion) -> AnyBackend:
    return backend_for(job.target, job.capture.index)(job)


def _clear(folder: Path) -> None:
    """Leaves the child's own scratch folder, whose name starts with a dot."""
    for path in folder.glob("[!.]*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
