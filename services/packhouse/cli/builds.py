"""Commands for builds on a server."""

import itertools
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from packhouse.cli import clients
from packhouse.cli.options import DEFAULT_CONFIG, DEFAULT_OUT, BuildOut, Config, Id, Limit, Server, Verbose
from packhouse.cli.output import print_row, say
from packhouse.cli.paths import require_folder
from packhouse_shared.errors import CancelledError, MachineError

if TYPE_CHECKING:
    from packhouse.client import Client
    from packhouse_shared.outdir import Output


group = typer.Typer(name="builds", help="List, follow and cancel a server's builds.", no_args_is_help=True)


def submit(
    config: Config = DEFAULT_CONFIG,
    server: Server = None,
    out: BuildOut = DEFAULT_OUT,
    priority: Annotated[
        Literal["nightly", "normal", "release"],
        typer.Option(case_sensitive=False, help="Its place in the queue."),
    ] = "normal",
    wait: Annotated[bool, typer.Option(help="Follow it and download it, or only print its id.")] = True,
    verbose: Verbose = False,
) -> None:
    """Build on a server, with the same result as `build`."""
    from packhouse_shared import outdir
    from packhouse_shared.config import load_config
    from packhouse_shared.rest import Priority

    loaded = load_config(config)
    with clients.builds(server) as client:
        if not wait:
            print(client.submit_config(loaded, Priority(priority)).id)
            return
        require_folder(out)
        with outdir.claim(out, loaded.config) as output:
            build = client.submit_config(loaded, Priority(priority))
            say(f"build {build.id}: {client.url}/builds/{build.id}")
            with loaded.placing_errors():
                _collect(client, build.id, output, verbose)


def _collect(client: "Client", build_id: str, output: "Output", verbose: bool) -> None:
    from packhouse.cli.build_display import print_summary
    from packhouse.cli.progress import Progress
    from packhouse.web.report import write_report
    from packhouse_shared.events import Event

    shown = 0

    def show_log() -> None:
        nonlocal shown
        if not verbose:
            return
        for line in client.logs(build_id, shown):
            progress.log(line)
            shown += 1

    def show(event: Event) -> None:
        show_log()
        progress.show(event)

    try:
        with Progress() as progress:
            build = client.wait(build_id, show)
            show_log()
    except KeyboardInterrupt:
        # Somebody else may be waiting for the same build.
        say(f"The build goes on. To stop it: packhouse builds cancel {build_id}")
        raise
    if build.status == "cancelled":
        raise CancelledError(f"build {build_id} was cancelled")
    if build.manifest:
        client.download_to(build_id, output, write_report)
        print_summary(build.manifest, output.folder.path)
    if build.error:
        raise build.error.to_exception()
    if build.manifest is None:
        raise MachineError(f"build {build_id} ended with no manifest")
    raise typer.Exit(int(not build.manifest.passed))


@group.command("list")
def list_builds(
    server: Server = None,
    status: Annotated[
        str | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Only builds of this model.")] = None,
    limit: Limit = 20,
) -> None:
    """Newest first."""
    with clients.builds(server) as client:
        for build in itertools.islice(client.builds(status and status.lower(), name), limit):
            print_row(build.id, build.created_at, f"{build.status:9}", f"{build.name} {build.version}")


@group.command("wait")
def wait_for_build(
    build_id: Id, server: Server = None, out: BuildOut = DEFAULT_OUT, verbose: Verbose = False
) -> None:
    """Follow a build to its end and download it, as `submit` does."""
    from packhouse_shared import outdir

    require_folder(out)
    with clients.builds(server) as client, outdir.claim(out) as output:
        output.require_model(client.build(build_id).name)
        _collect(client, build_id, output, verbose)


@group.command()
def logs(build_id: Id, server: Server = None) -> None:
    """Print what the model and the converters have printed."""
    with clients.builds(server) as client:
        for line in client.logs(build_id):
            print(line)


@group.command()
def cancel(build_id: Id, server: Server = None) -> None:
    """Stop a build, and print its status."""
    with clients.builds(server) as client:
        print(client.cancel(build_id).status)
