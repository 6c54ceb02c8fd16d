"""`packhouse benchmarks`: compares runs, and follows those on a server."""

import json
from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import clients
from packhouse.cli.bench_options import Patience, Top, read_options
from packhouse.cli.bench_outcome import collect
from packhouse.cli.options import Id, Json, Limit, Server
from packhouse.cli.output import print_row
from packhouse.cli.paths import require_output
from packhouse_shared.errors import InputError

group = typer.Typer(
    name="benchmarks",
    help="Compare runs; start, follow and cancel a server's benchmarks.",
    no_args_is_help=True,
)


@group.command()
def compare(
    before: Annotated[Path, typer.Argument(help="A run, as `packhouse bench --json` prints it.")],
    after: Annotated[Path, typer.Argument(help="A later run.")],
    threshold: Annotated[float, typer.Option(min=0.001, max=10, help="The least change that counts.")] = 0.1,
    as_json: Json = False,
    csv: Annotated[Path | None, typer.Option(help="Also write every row to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw the changes in this .svg file.")] = None,
    top: Top = 15,
) -> None:
    """Say what became slower, by model, operator and case. Exits 1 if anything did, or now fails."""
    from dataclasses import asdict

    from packhouse.bench import compare as comparing
    from packhouse.bench.export import read_run, to_csv, to_svg
    from packhouse.cli.bench_display import print_comparison

    if plot and plot.suffix.lower() != ".svg":
        raise InputError(f"--plot: the plot is SVG, so name it {plot.stem}.svg")
    comparison = comparing.compare(read_run(before), read_run(after), threshold)
    for file, write in ((csv, to_csv), (plot, to_svg)):
        if file:
            require_output(file, sources=[before, after])
            file.write_text(write(comparison), encoding="utf-8", newline="")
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
    as_json: Json = False,
    top: Top = 15,
) -> None:
    """Time a build's packages on runners, and check their outputs there."""
    options = read_options({"runner": runner, "targets": target, "compute_units": compute_units})
    with clients.benchmarks(server) as client:
        collect(client, client.submit_build(build_id, options).id, patience, as_json, top)


@group.command()
def wait(
    benchmark_id: Id,
    server: Server = None,
    patience: Patience = 60,
    as_json: Json = False,
    top: Top = 15,
) -> None:
    """Follow a benchmark to its end, and print its results."""
    with clients.benchmarks(server) as client:
        collect(client, benchmark_id, patience, as_json, top)


@group.command("list")
def list_benchmarks(
    server: Server = None,
    build: Annotated[str | None, typer.Option(help="Only those of the build with this id.")] = None,
    limit: Limit = 20,
) -> None:
    """Newest first."""
    with clients.benchmarks(server) as client:
        for each in client.benchmarks(build, limit):
            done = f"{each.done}/{each.total}"
            print_row(each.id, each.created_at, f"{each.status:9}", done, each.name, each.waiting or "")


@group.command()
def cancel(benchmark_id: Id, server: Server = None) -> None:
    """Stop a benchmark, and print its status. Its results so far are kept."""
    with clients.benchmarks(server) as client:
        print(client.cancel(benchmark_id).status)
