"""Does a config's `benchmarks` on the machine that made the build."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from packhouse_shared.bench.builds import package_work, traced_cases
from packhouse_shared.bench.results import Run
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.manifest import Manifest
from packhouse_shared.outdir import benchmark_file
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.bench.exclusive import exclusive
from packhouse_workers.bench.local import LocalRun
from packhouse_workers.bench.packages import time_package
from packhouse_workers.bench.session import Setup
from packhouse_workers.sandbox import Children

if TYPE_CHECKING:
    from packhouse_workers.pipeline.context import Context


def benchmark_build(
    config: BuildConfig, manifest: Manifest, out: Path, capture: Path, context: "Context"
) -> None:
    """Writes `benchmark-NAME.json` beside the manifest. The build's verdict stays as it is."""
    for options in config.benchmarks:
        file = out / benchmark_file(str(options.name))
        if not manifest.passed:
            continue
        with context.stage("benchmark", options.name) as stage:
            if options.runner:
                stage.outcome = f"not run, as only `packhouse submit` reaches the runner {options.runner}"
                continue
            try:
                run = _run(manifest, options, out, capture, context.children, stage.say)
            except (InputError, MachineError) as error:
                stage.failed, stage.outcome = True, f"not run: {error}"
            else:
                file.write_text(json.dumps(run.to_json()) + "\n", encoding="utf-8")
                stage.failed, stage.outcome = run.failed, f"see {file}"


def _run(
    manifest: Manifest,
    options: BenchmarkConfig,
    out: Path,
    capture: Path,
    children: Children,
    say: Callable[[str], None],
) -> Run:
    cache_dir = WorkerSettings().cache_dir
    if options.of == "operators":
        cases, setup = options.choose(traced_cases(manifest)), Setup(options.device, options.method)
        return LocalRun(cases, setup, options.limits, cache_dir, say).time()
    with exclusive(cache_dir, "cpu", say):
        works = package_work(manifest, options)
        return Run(
            packages=[
                each for work in works for each in time_package(children, work, out / work.path, capture)
            ]
        )
