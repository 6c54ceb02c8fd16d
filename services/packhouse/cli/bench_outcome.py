"""How a benchmark's command ends: with its results, and an exit code that says whether any failed."""

import json
from typing import TYPE_CHECKING, NoReturn

import typer

from packhouse.cli.output import say
from packhouse_shared.errors import CancelledError

if TYPE_CHECKING:
    from packhouse.client.benchmarks import BenchmarkClient
    from packhouse_shared.bench.results import Run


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
