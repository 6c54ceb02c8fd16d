"""Runs a package in a child, so that a damaged one can't take the command down with its runtime."""

import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.sandbox import Children, Errand
from packhouse_workers.sandbox.workspace import workspace


def run_package(
    package: Path, inputs: Path, out: Path, method: str | None, steps: bool, log: Callable[[str], None]
) -> dict[str, Any]:
    with (
        workspace() as work,
        Children(WorkerSettings(), confine=False) as children,
    ):
        written = work / "outputs.npz"
        arguments = {
            "package": str(package.absolute()),
            "inputs": str(inputs.absolute()),
            "out": str(written),
            "method_name": method,
            "steps": steps,
        }
        errand = Errand("packhouse_workers.stages.run:run", arguments, work)
        result: dict[str, Any] = children.run(
            errand, on_progress=lambda _: None, on_log=log, cancel=threading.Event()
        )
        shutil.move(written, out)
    return result
