"""`packhouse runner`: lends this machine to a server for benchmarks."""

import signal
import socket
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import clients, extras
from packhouse.cli.bench_options import device_name, read_options
from packhouse.cli.options import Server
from packhouse.cli.output import print_row, printable, say
from packhouse_shared.errors import InputError, MachineError

group = typer.Typer(name="runner")


@group.callback(invoke_without_command=True)
def runner(
    context: typer.Context,
    server: Server = None,
    name: Annotated[
        str | None,
        typer.Option(
            envvar="PACKHOUSE_RUNNER_NAME", help="What benchmarks call it. By default the host's name."
        ),
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(
            envvar="PACKHOUSE_RUNNER_DEVICES", help="cpu, cuda:N or mps. By default cpu and the first GPU."
        ),
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(envvar="PACKHOUSE_RUNNER_THREADS", min=1, max=4096, help="For the processor."),
    ] = None,
) -> None:
    """Attach this machine to a server, and run its benchmarks. It needs only a runner's token."""
    if context.invoked_subcommand:
        return
    devices = list(map(device_name, device or []))
    if len({each.partition(":")[0] for each in devices}) < len(devices):
        raise InputError(
            "--device: a runner takes one device of a kind; start another runner for a second GPU"
        )
    name = read_options({"runner": name or socket.gethostname().partition(".")[0]}).runner
    extras.require("worker", "runner")
    from packhouse.client.benchmarks import RunnerClient
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers.bench.agent import Agent
    from packhouse_workers.sandbox import Children

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = WorkerSettings()
    with (
        suppress(KeyboardInterrupt),
        RunnerClient(server, notify=say) as client,
        Children(settings, confine=True) as children,
    ):
        # A wrong address should show before the devices are measured.
        client.request("GET", "/healthz")
        Agent(client, str(name), devices, threads, settings, children, say).serve()


@group.command()
def selftest(
    full: Annotated[
        bool,
        typer.Option("--full", help="On a Mac: also compare Core ML with the emulator, on every case."),
    ] = False,
    report: Annotated[Path, typer.Option(help="Where --full writes what it found.")] = Path("selftest.json"),
    only: Annotated[
        list[str] | None, typer.Option(help="With --full: just this group, case or device rule.")
    ] = None,
) -> None:
    """Try each of this machine's devices and runtimes on small cases. Exits 3 if one fails."""
    if only and not full:
        raise InputError("--only needs --full")
    extras.require("worker", "runner selftest")
    from packhouse_workers.bench.selftest import compare_with_core_ml, run_checks

    failed = 0
    checks = chain(compare_with_core_ml(report, only or []) if full else [], [] if only else run_checks())
    for status, subject, detail in checks:
        print(f"{status:8} {subject}: {printable(detail)}", flush=True)
        failed += status == "failed"
    if full:
        say(f"The report is {report}")
    if failed:
        raise MachineError(f"{failed} of the checks failed")


@group.command("list")
def list_runners(server: Server = None) -> None:
    """Show a server's runners."""
    with clients.benchmarks(server) as client:
        for each in client.runners():
            offered = "; ".join([*(str(offer.device) for offer in each.devices), ", ".join(each.runtimes)])
            print_row(each.name, "online" if each.online else "lost", offered)
