"""The child process that converts a capture to one target."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config import BuildConfig
from packhouse_workers.formats import FORMATS
from packhouse_workers.formats.protocol import Conversion, Converted
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import prepare_ahead


def convert(config: dict[str, Any], target: str, capture: str, path: str, diagnose: bool) -> dict[str, Any]:
    build = BuildConfig.model_validate(config)
    job = Conversion(
        build, build.target(target), SavedCapture(CaptureFolder(Path(capture))), Path(path), diagnose
    )
    with torch.no_grad():
        converted: Converted = import_module(FORMATS[job.target.format].converter).convert(job)
    return converted.model_dump(mode="json")


def repair_ahead(format_name: str, capture: str, *skipped: str) -> None:
    converter, saved = (
        import_module(FORMATS[format_name].converter),
        SavedCapture(CaptureFolder(Path(capture))),
    )
    with torch.no_grad():
        prepare_ahead(saved, converter.DIALECT, converter.BOUNDARY, Ledger(skipped))
