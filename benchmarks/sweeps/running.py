"""Runs a build's own stages in this process, which spares each case the imports of its children."""

import contextlib
import importlib
import multiprocessing
import tempfile
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from packhouse_shared.config import BuildConfig, Target
from packhouse_shared.errors import PackhouseError
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import size_of
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import backend_for, runtime_module
from packhouse_workers.formats.backend import GraphBackend
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import legal_graphs
from packhouse_workers.stages.capture import capture
from packhouse_workers.stages.convert import convert
from packhouse_workers.stages.verify import verify
from packhouse_workers.verify.gates import Measured, apply_gates

SWEEPS = ("operators", "transformers", "vision")
PASSED = "passed"


class LeftOutError(Exception):
    """The case is not one that the sweep covers."""


def sweep_named(name: str) -> ModuleType:
    """It has `names()`, and `prepare(name, folder)`, which gives the keys of a config."""
    return importlib.import_module(f"benchmarks.sweeps.{name}")


def python_source(folder: Path, module: str, name: str) -> dict[str, str]:
    (folder / "case.py").write_text(f"from {module} import make\ndef build(): return make({name!r})\n")
    return {"python": "case.py:build"}


def run_case(sweep: ModuleType, name: str, formats: list[str], only_repair: bool = False) -> dict[str, str]:
    """For each format `PASSED`, or why not."""
    with tempfile.TemporaryDirectory() as work:
        root, folder = Path(work), CaptureFolder(Path(work, "capture"))
        config = BuildConfig.model_validate({"name": "case", "targets": formats, **sweep.prepare(name, root)})
        model = config.source.huggingface and str(root / config.source.huggingface)
        folder.path.mkdir()
        try:
            with contextlib.chdir(folder.path):
                index = CaptureIndex.model_validate(capture(config.to_json(), work, model))
        except Exception as error:
            return dict.fromkeys(formats, _reason(error))
        folder.index_file.write_text(index.model_dump_json())
        step = _repair if only_repair else _package
        return {target.format: _outcome(step, config, target, folder) for target in config.targets}


def _outcome(step: Any, *given: Any) -> str:
    try:
        return str(step(*given))
    except Exception as error:
        return _reason(error)


def _reason(error: Exception) -> str:
    traceback.print_exc()
    if not isinstance(error, PackhouseError):
        return f"crashed: {type(error).__name__}: {error}"[:300]
    cause = error.causes[0] if error.causes else None
    return f"refused: {error.message}" + (f": {cause.message} at {cause.source}" if cause else "")


def _repair(config: BuildConfig, target: Target, folder: CaptureFolder) -> str:
    saved = SavedCapture(folder)
    backend = backend_for(target, saved.index)
    assert issubclass(backend, GraphBackend)
    legal_graphs(saved, backend.dialect, backend.boundary, Ledger())
    return PASSED


def _verified(path: str, name: str, *rest: Any) -> Measured | None:
    """In a fork, as in a build: a runtime may crash, or start threads that a later fork would wait for."""
    importlib.import_module(runtime_module(name))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as apart:
        try:
            return Measured(**apart.submit(verify, path, name, *rest).result())
        except BrokenExecutor:
            return None


def _package(config: BuildConfig, target: Target, folder: CaptureFolder) -> str:
    for remedies in ([], list(map(str, Remedy))):
        path = folder.path.parent / f"{target.name}-{len(remedies)}" / f"Case{FORMATS[target.format].suffix}"
        path.parent.mkdir()
        converted = convert(config.to_json(), target.name, str(folder.path), str(path), remedies)
        if not (measured := _verified(str(path), target.format, str(folder.path), converted["calibrated"])):
            missed = ["it crashes its runtime"]
            continue
        gates = apply_gates(measured, size_of(path), config.gates_for(target), has_labels=False)
        if not (missed := [gate.message for gate in gates if not gate.passed]):
            return PASSED
    return f"missed: {missed[0]}"
