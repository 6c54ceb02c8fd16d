"""A whole build on this machine, with its targets side by side."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from packhouse_shared.config import BuildConfig, Target
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.errors import RefusedError
from packhouse_shared.events import Event
from packhouse_shared.manifest import CaptureRecord, Failure, Manifest, TargetResult, assemble
from packhouse_workers.formats import backend_module, runtime_module
from packhouse_workers.pipeline.capturing import Capturing
from packhouse_workers.pipeline.context import CONVERT, VERIFY, Context
from packhouse_workers.pipeline.packaging import CaptureNeededError, package

# Each holds a copy of the model in memory.
_MOST_TARGETS_AT_ONCE = 4


def run(config: BuildConfig, root: Path, captured: Path, staged: Path, context: Context) -> Manifest:
    """Fills `captured` with the capture, and `staged` with the packages and their manifest."""
    try:
        record, results = _run_stages(config, root, captured, staged, context, whole=bool(config.benchmarks))
    except RefusedError as refusal:
        record = None
        results = [TargetResult(failure=Failure.of(each.name, "capture", refusal)) for each in config.targets]
    manifest = assemble(config, record, results)
    (staged / MANIFEST_FILE).write_text(manifest.to_text(), encoding="utf-8")
    return manifest


def _run_stages(
    config: BuildConfig, root: Path, captured: Path, staged: Path, context: Context, whole: bool
) -> tuple[CaptureRecord | None, list[TargetResult]]:
    capturing = Capturing(config, root, captured, _importing_meanwhile(config, context))
    record = capturing.start(whole=whole)
    found = _package_all(config, config.targets, captured, staged, context)
    if left := [target for target in config.targets if target.name not in found]:
        if not capturing.complete():
            # All packages must come from one capture.
            for folder in (captured, staged):
                shutil.rmtree(folder)
                folder.mkdir()
            return _run_stages(config, root, captured, staged, context, whole=True)
        found |= _package_all(config, left, captured, staged, context)
    return record, [found[target.name] for target in config.targets]


def _importing_meanwhile(config: BuildConfig, context: Context) -> Context:
    """Starts the converters' imports once the capture's child is running, so that they don't delay it."""
    formats = [target.format for target in config.targets]
    waiting = [CONVERT, *map(backend_module, formats), VERIFY, *map(runtime_module, formats)]

    def report(event: Event) -> None:
        context.report(event)
        if waiting and event.message.startswith("loading"):
            context.children.warm(list(dict.fromkeys(waiting)))
            waiting.clear()

    return dataclasses.replace(context, report=report)


def _package_all(
    config: BuildConfig, targets: Sequence[Target], captured: Path, staged: Path, context: Context
) -> dict[str, TargetResult]:
    """Leaves out the targets that need more of the capture than there is."""
    # The longest first, so that the cores finish together.
    ordered = sorted(targets, key=lambda each: (each.compression != AUTO, each.format != "executorch"))
    results = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_TARGETS_AT_ONCE)) as pool:
        jobs = {
            each.name: pool.submit(package, config, each.name, captured, staged, context) for each in ordered
        }
        try:
            for name, job in jobs.items():
                with suppress(CaptureNeededError):
                    results[name] = job.result()
        except BaseException:
            context.cancel.set()
            raise
    return results
