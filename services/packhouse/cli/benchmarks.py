"""`packhouse benchmarks`: compares runs, and follows those on a server."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from packhouse.cli.builds import Server
from packhouse_shared.errors import CancelledError, InputError

if TYPE_CHECKING:
    from packhouse.client.benchmarks import BenchmarkClient
    from packhouse_shared.bench.results import Run
    from packhouse_shared.config.benchmarks import BenchmarkConfig

AsJson = Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")]
Top = Annotated[int, typer.Option(min=1, help="How many rows each table shows.")]
Patience = Annotated[
    float,
    typer.Option(min=0, help="Seconds to wait while no runner can do the work.", rich_help_panel="Runners"),
]
BenchmarkId = Annotated[str, typer.Argument(metavar="ID")]

_FLAGS = {"operators": "operator", "models": "model", "only_dtypes": "only_dtype", "targets": "target"}

group = typer.Typer(
    help="Compare runs; start, follow and cancel a server's benchmarks.", no_args_is_help=True
)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def connect(server: str | None) -> "BenchmarkClient":
    from packhouse.client.benchmarks import BenchmarkClient

    return BenchmarkClient(server, notify=say)


def read_options(typed: dict[str, Any]) -> "BenchmarkConfig":
    """Flags are read as a config's keys are."""
    from pydantic import ValidationError

    from packhouse_shared.config.benchmarks import BenchmarkConfig

    try:
        return BenchmarkConfig.model_validate(typed)
    except ValidationError as error:
        first = error.errors()[0]
        key = str((*first["loc"], *first.get("ctx", {}).get("below", ()))[0])
        raise InputError(f"--{_FLAGS.get(key, key).replace('_', '-')}: {first['msg']}") from None


def save(file: Path, text: str, sources: list[Path]) -> None:
    try:
        if file.exists() and any(map(file.samefile, sources)):
            raise InputError(f"{file} is one of the files being read")
        file.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"{file} can't be written: {error.strerror}") from None


def finish(run: "Run", as_json: bool, top: int) -> NoReturn:
    if as_json:
        print(json.dumps(run.to_json()))
    else:
        from packhouse.cli.bench_display import print_run

        print_run(run, top)
    raise typer.Exit(int(run.failed))


def collect(
    client: "BenchmarkClient", benchmark_id: str, patience: float, as_json: bool, top: int
) -> NoReturn:
    say(f"benchmark {benchmark_id} on {client.url}")
    try:
        benchmark = client.wait(benchmark_id, patience, say)
    except KeyboardInterrupt:
        say(f"The benchmark goes on. To stop it: packhouse benchmarks cancel {benchmark_id}")
        raise
    try:
        finish(client.results(benchmark_id), as_json, top)
    except typer.Exit:
        if benchmark.status == "cancelled":
            raise CancelledError(f"benchmark {benchmark_id} was cancelled before its end") from None
        raise


@group.command()
def compare(
    before: Annotated[Path, typer.Argument(help="A run, as `packhouse bench --json` prints it.")],
    after: Path,
    threshold: Annotated[float, typer.Option(min=0.001, max=10, help="The least change that counts.")] = 0.1,
    as_json: AsJson = False,
    csv: Annotated[Path | None, typer.Option(help="Also write every row to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw the changes in this .svg file.")] = None,
    top: Top = 15,
) -> None:
    """Say what became slower, by model, operator and case. Exits 1 if anything did, or now fails."""
    from dataclasses import asdict

    from packhouse.cli.bench_display import print_comparison
    from packhouse_shared.bench import compare as comparing
    from packhouse_shared.bench.export import read_run, to_csv, to_svg

    if plot and plot.suffix.lower() != ".svg":
        raise InputError(f"--plot: the plot is SVG, so name it {plot.stem}.svg")
    comparison = comparing.compare(read_run(before), read_run(after), threshold)
    for file, write in ((csv, to_csv), (plot, to_svg)):
        if file:
            save(file, write(comparison), sources=[before, after])
    if as_json:
        print(json.dumps({"passed": comparison.passed} | asdict(comparison)))
    else:
        print_comparison(comparison, top)
    raise typer.Exit(int(not comparison.passed))


@group.command()
def start(
    build_id: Annotated[str, typer.Argument(metavar="BUILD_ID")],
    server: Server = None,
    runner: Annotated[str | None, typer.Option(help="Only runners of this name.")] = None,
    target: Annotated[list[str] | None, typer.Option(help="By default every target that passed.")] = None,
    compute_units: Annotated[list[str] | None, typer.Option(help="For Core ML. By default each.")] = None,
    patience: Patience = 60,
    as_json: AsJson = False,
    top: Top = 15,
) -> None:
    """Time a build's packages on runners, and check their outputs there."""
    options = read_options({"runner": runner, "targets": target, "compute_units": compute_units})
    with connect(server) as client:
        collect(client, client.submit_build(build_id, options).id, patience, as_json, top)


@group.command()
def wait(
    benchmark_id: BenchmarkId,
    server: Server = None,
    patience: Patience = 60,
    as_json: AsJson = False,
    top: Top = 15,
) -> None:
    """Follow a benchmark to its end, and print its results."""
    with connect(server) as client:
        collect(client, benchmark_id, patience, as_json, top)


@group.command("list")
def list_benchmarks(
    server: Server = None,
    build: Annotated[str | None, typer.Option(help="Only those of the build with this id.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=500)] = 20,
) -> None:
    """Newest first."""
    with connect(server) as client:
        for each in client.benchmarks(build, limit):
            state = f"{each.status:9}  {each.done}/{each.total}  {each.name}  {each.waiting or ''}"
            print(f"{each.id}  {each.created_at:%Y-%m-%d %H:%M}  {state}".rstrip())


@group.command()
def cancel(benchmark_id: BenchmarkId, server: Server = None) -> None:
    """Stop a benchmark, and print its status. Its results so far are kept."""
    with connect(server) as client:
        print(client.cancel(benchmark_id).status)


def register(app: typer.Typer) -> None:
    app.add_typer(group, name="benchmarks")
