"""Runs a package in a child, so that a damaged one can't take the command down with its runtime."""

import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.sandbox import Children, Errand
from packhouse_workers.sandbox.workspace import workspace

Log = Callable[[str], None]


def run_package(
    package: Path, inputs: Path, out: Path, method: str | None, steps: bool, log: Log
) -> dict[str, Any]:
    with workspace() as work:
        written = work / "outputs.npz"
        arguments = {
            "package": str(package.absolute()),
            "inputs": str(inputs.absolute()),
            "out": str(written),
            "method_name": method,
            "steps": steps,
        }
        result = _run("run", arguments, work, log)
        shutil.move(written, out)
    return result


def ask_package(package: Path, assets: Path, query: dict[str, Any], stream: Log, log: Log) -> dict[str, Any]:
    """`query` holds the further arguments of the child's `answer`."""
    with workspace() as work:
        paths = {"package": str(package.absolute()), "assets": str(assets.absolute())}
        return _run("answer", paths | query, work, log, stream)


def _run(
    function: str, arguments: dict[str, Any], work: Path, log: Log, stream: Log = lambda piece: None
) -> dict[str, Any]:
    with Children(WorkerSettings(), confine=False) as children:
        result: dict[str, Any] = children.run(
            Errand(f"packhouse_workers.stages.run:{function}", arguments, work),
            on_progress=lambda fields: stream(fields.get("piece", "")),
            on_log=log,
            cancel=threading.Event(),
        )
    return result
