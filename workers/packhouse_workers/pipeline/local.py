"""A whole build on this machine, with its targets side by side."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packhouse_shared import workflow
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.errors import RefusedError
from packhouse_shared.formats import FORMATS
from packhouse_shared.manifest import Manifest, TargetResult
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.pipeline.capturing import capture
from packhouse_workers.pipeline.context import Context
from packhouse_workers.pipeline.memory import targets_at_once
from packhouse_workers.pipeline.packaging import package


def run(config: BuildConfig, root: Path, captured: Path, staged: Path, context: Context) -> Manifest:
    """Fills `captured` with the capture, and `staged` with the packages and their manifest."""
    try:
        record = capture(config, root, captured, context)
    except RefusedError as refusal:
        manifest = workflow.refused(config, refusal)
    else:
        manifest = workflow.assemble(config, record, _package_all(config, captured, staged, context))
    (staged / MANIFEST_FILE).write_text(manifest.to_text(), encoding="utf-8")
    return manifest


def _package_all(config: BuildConfig, captured: Path, staged: Path, context: Context) -> list[TargetResult]:
    # The longest first, so that the cores finish together.
    ordered = sorted(
        config.targets, key=lambda each: (each.compression != AUTO, -FORMATS[each.format].usual_seconds)
    )
    with ThreadPoolExecutor(targets_at_once(CaptureFolder(captured))) as pool:
        jobs = {
            each.name: pool.submit(package, config, each.name, captured, staged, context) for each in ordered
        }
        try:
            return [jobs[target.name].result() for target in config.targets]
        except BaseException:
            context.cancel.set()
            raise
