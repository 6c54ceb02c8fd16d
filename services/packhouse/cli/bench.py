"""`packhouse bench`: times operator cases and packages, here or on a server's runners."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from packhouse.cli import clients, extras
from packhouse.cli.bench_options import Patience, Top, device_name, read_options
from packhouse.cli.bench_outcome import collect, finish
from packhouse.cli.options import Json
from packhouse.cli.output import say
from packhouse.cli.paths import require_existing, require_output
from packhouse_shared.errors import InputError
from packhouse_shared.formats import SUFFIXES

if TYPE_CHECKING:
    from packhouse_shared.bench.results import PackageResult, Run
    from packhouse_shared.config.benchmarks import BenchmarkConfig


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


def bench(
    files: Annotated[
        list[Path], typer.Argument(help="Operator logs, tables, folders of them, manifests or packages.")
    ],
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps; with --check also meta.")] = "cpu",
    as_json: Json = False,
    top: Top = 15,
    check: Annotated[bool, typer.Option("--check", help="Only build each case and call it once.")] = False,
    plan: Annotated[bool, typer.Option("--plan", help="Only list the cases.")] = False,
    write_log: Annotated[Path | None, typer.Option(help="Also save the cases as an operator log.")] = None,
    operator: Annotated[
        list[str] | None, _option("Cases", "Only operators like this; * is a wildcard.")
    ] = None,
    model: Annotated[list[str] | None, _option("Cases", "Only models like this.")] = None,
    only_dtype: Annotated[
        list[str] | None, _option("Cases", "Only cases with a tensor of this type.")
    ] = None,
    dtype: Annotated[str | None, _option("Cases", "Give all floating-point tensors this type.")] = None,
    budget: Annotated[
        str | None, _option("Cases", "Cover the most of the models' time in, say, 10m.")
    ] = None,
    skip_slower_than: Annotated[
        str | None, _option("Cases", "Leave out cases that take over, say, 100s.")
    ] = None,
    mode: Annotated[
        Literal["eager", "compile"], _option("Timing", "With or without torch.compile.")
    ] = "eager",
    cache: Annotated[
        Literal["warm", "cold"], _option("Timing", "Cold empties it before each call.")
    ] = "warm",
    precision: Annotated[float | None, _option("Timing", "The median's error to stop at: 0.02.")] = None,
    fresh: Annotated[bool, _option("Timing", "Reuse no earlier result.", "--fresh")] = False,
    timeout: Annotated[str | None, _option("Timing", "When a case counts as hung: 10m.")] = None,
    threads: Annotated[int | None, _option("Timing", "Threads for the processor.", min=1, max=4096)] = None,
    inputs: Annotated[Path | None, _option("Packages", "An .npz file of inputs to time them on.")] = None,
    compute_units: Annotated[list[str] | None, _option("Packages", "For Core ML. By default each.")] = None,
    server: Annotated[str | None, _option("Runners", "Have this server's runners do it.")] = None,
    runner: Annotated[str | None, _option("Runners", "Only runners of this name.")] = None,
    patience: Patience = 60,
) -> None:
    """Time operator cases or packages. Exits 1 if any of them failed."""
    device, remote = device_name(device, "meta"), bool(server or runner)
    if device == "meta" and not (check or plan):
        raise InputError("the meta device computes nothing, so it has no times; add --check")
    if remote and (check or plan or threads or ":" in device):
        raise InputError("--check, --plan, --threads and a device's number apply only on this machine")
    typed = {
        "device": "cpu" if device == "meta" else device.partition(":")[0], "mode": mode, "cache": cache,
        "precision": precision, "dtype": dtype, "operators": operator, "models": model,
        "only_dtypes": only_dtype, "budget": budget, "skip_slower_than": skip_slower_than,
        "timeout": timeout, "fresh": fresh, "runner": runner, "compute_units": compute_units,
    }  # fmt: skip
    packages = [file for file in files if file.suffix.lower() in SUFFIXES]
    if packages:
        if len(packages) < len(files) or check or plan or write_log or threads or device == "meta":
            raise InputError(
                "time packages in a command of their own, without the options for operator cases"
            )
        if remote:
            raise InputError("runners time a build's packages: packhouse benchmarks start BUILD_ID")
        finish(_time_packages(packages, inputs, read_options(typed | {"of": "packages"})), as_json, top)
    if inputs:
        raise InputError("--inputs applies only to packages")

    from packhouse.bench.files import read_cases
    from packhouse_shared.bench.cases import to_log
    from packhouse_shared.bench.results import Run

    options = read_options(typed | {"of": "operators"})
    read = read_cases(files)
    cases = options.choose(read)
    if write_log:
        require_output(write_log, sources=files)
        write_log.write_text(to_log(cases), encoding="utf-8", newline="")
    if plan and not (options.budget or options.skip_slower_than):
        finish(Run.of(cases, {}, method=options.method), as_json, top)
    if remote:
        with clients.benchmarks(server) as client:
            collect(client, client.submit_cases(read, options).id, patience, as_json, top)

    extras.require("worker", "bench")
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers.bench.local import LocalRun
    from packhouse_workers.bench.session import Setup

    here = LocalRun(
        cases, Setup(device, options.method, threads), options.limits, WorkerSettings().cache_dir, say
    )
    finish(here.plan() if plan else here.check() if check else here.time(), as_json, top)


def _time_packages(paths: list[Path], inputs: Path | None, options: "BenchmarkConfig") -> "Run":
    extras.require("worker", "bench")
    from packhouse import local
    from packhouse_shared.bench.results import Run
    from packhouse_shared.config.samples import array_shapes
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers.bench.exclusive import exclusive
    from packhouse_workers.bench.packages import time_package, work_for_file

    for path in paths:
        require_existing(path)
    if inputs:
        require_existing(inputs)
        array_shapes(inputs)
    works = [(path, work) for path in paths for work in work_for_file(path, options.compute_units)]
    results: list[PackageResult] = []
    with exclusive(WorkerSettings().cache_dir, "cpu", say), local.children() as children:
        for path, work in works:
            results += time_package(children, work, path, inputs=inputs)
    return Run(packages=results)
