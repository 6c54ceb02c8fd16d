"""Builds on this machine. It needs the worker extra."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from packhouse.cli.output import warn
from packhouse.web.report import write_report
from packhouse_shared import installs, outdir
from packhouse_shared.config import LoadedConfig, load_config
from packhouse_shared.manifest import Manifest
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children
from packhouse_workers.sandbox.workspace import workspace


def children() -> Children:
    """The model is the user's own, and may read whatever the user can."""
    return Children(WorkerSettings(), confine=False)


@contextmanager
def session(cache: bool = True) -> Iterator[pipeline.Context]:
    """Builds that are given it share their children, so that the converters are imported once."""
    stages = pipeline.StageCache.open(WorkerSettings(), warn) if cache else None
    with children() as shared:
        yield pipeline.Context(shared, cache=stages)


def build(
    config: str | Path | LoadedConfig, out: str | Path, context: pipeline.Context | None = None
) -> Manifest:
    """Packages and verifies a config's targets. `out` gets the packages, the manifest and the report."""
    loaded, out = config if isinstance(config, LoadedConfig) else load_config(Path(config)), Path(out)
    for target in loaded.config.targets:
        installs.require_format(target.format)
    with (
        outdir.claim(out, loaded.config) as output,
        nullcontext(context) if context else session() as context,
        workspace() as work,
        loaded.placing_errors(),
    ):
        captured, staged = work / "capture", work / "out"
        staged.mkdir()
        manifest = pipeline.run(loaded.config, loaded.root, captured, staged, context)
        output.publish(staged, write_report)
        if loaded.config.benchmarks:
            from packhouse_workers.bench.builds import benchmark_build

            benchmark_build(loaded.config, manifest, out, captured, context)
    return manifest
