"""The child process that converts a capture to one target."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.hashing import size_of
from packhouse_workers.compression.realism import check_realism
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import backend_for
from packhouse_workers.formats.backend import AnyBackend, Conversion, DirectBackend, LoweringError
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.prepare import legal_graphs
from packhouse_workers.stages.recipes import choose_recipe, compress_by_recipe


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
    """Writes the chosen recipe, and again if the package is too large or the maker's converter fails."""
    choice, remedies = choose_recipe(_backend(job))
    while True:
        backend = _backend(
            replace(job, target=job.target.model_copy(update=choice.recipe()), remedies=remedies)
        )
        try:
            _write(backend)
        except LoweringError:
            if Remedy.FIND_FAULTS in remedies:
                raise
            remedies |= {Remedy.FIND_FAULTS}
        else:
            if choice.settles_for(size_of(job.path)):
                backend.converted.repairs += backend.ledger.repairs()
                return choice.explained(backend.converted)
        _clear(job.path.parent)


def _write(backend: AnyBackend) -> None:
    """Legalizes, diagnoses if asked, compresses and emits."""
    if isinstance(backend, DirectBackend):
        return backend.write()
    job, boundary, ledger = backend.job, backend.boundary, backend.ledger
    dialect = replace(backend.dialect, keeps_rounding=not job.target.objection("int8-static"))
    graphs = legal_graphs(job.capture, dialect, boundary, ledger)
    if Remedy.FIND_FAULTS in job.remedies:
        for graph, method in graphs:
            backend.mend(Diagnosis(job.capture, job.gates, graph, method, backend.dialect, boundary, ledger))
    return backend.emit(compress_by_recipe(backend, graphs))


def _backend(job: Conversion) -> AnyBackend:
    return backend_for(job.target, job.capture.index)(job)


def _clear(folder: Path) -> None:
    """Leaves the child's own scratch folder, whose name starts with a dot."""
    for path in folder.glob("[!.]*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
