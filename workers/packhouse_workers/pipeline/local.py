"""A whole build on this machine, with its targets side by side."""

import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packhouse_shared import outdir
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.errors import RefusedError
from packhouse_shared.events import Event
from packhouse_shared.manifest import Failure, Manifest, TargetResult, assemble
from packhouse_workers.bench.builds import benchmark_build
from packhouse_workers.formats import FORMATS
from packhouse_workers.pipeline.capturing import capture
from packhouse_workers.pipeline.context import CONVERT, VERIFY, Context
from packhouse_workers.pipeline.packaging import package

# Each holds a copy of the model in memory.
_MOST_TARGETS_AT_ONCE = 4


def build(config: BuildConfig, root: Path, out: Path, context: Context) -> Manifest:
    outdir.prepare(out)
    with tempfile.TemporaryDirectory(prefix="packhouse-") as work:
        captured, staged = Path(work, "capture"), Path(work, "out")
        staged.mkdir()
        try:
            record = capture(config, root, captured, _importing_meanwhile(config, context))
        except RefusedError as refusal:
            record = None
            results = [
                TargetResult(failure=Failure.of(each.name, "capture", refusal)) for each in config.targets
            ]
        else:
            results = _package_all(config, captured, staged, context)
        manifest = assemble(config, record, results)
        (staged / MANIFEST_FILE).write_text(manifest.to_text(), encoding="utf-8")
        outdir.publish(staged, out)
        benchmark_build(config, manifest, out, captured, context)
    return manifest


def _importing_meanwhile(config: BuildConfig, context: Context) -> Context:
    """Starts the converters' imports once the capture's child is running, so that they don't delay it."""
    formats = [FORMATS[target.format] for target in config.targets]
    waiting = [
        CONVERT,
        *(module for each in formats for module in each.converter_imports),
        VERIFY,
        *(each.runner for each in formats),
    ]

    def report(event: Event) -> None:
        context.report(event)
        if waiting and event.message.startswith("loading"):
            context.children.warm(list(dict.fromkeys(waiting)))
            waiting.clear()

    return dataclasses.replace(context, report=report)


def _package_all(config: BuildConfig, captured: Path, staged: Path, context: Context) -> list[TargetResult]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_TARGETS_AT_ONCE)) as pool:
        jobs = [pool.submit(package, config, each.name, captured, staged, context) for each in config.targets]
        try:
            return [job.result() for job in jobs]
        except BaseException:
            context.cancel.set()
            raise
