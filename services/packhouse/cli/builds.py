"""Commands for builds on a server."""

import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from packhouse.cli.build import placed
from packhouse_shared.errors import CancelledError, InputError, MachineError, RefusedError

if TYPE_CHECKING:
    from packhouse.client import Client

Server = Annotated[str | None, typer.Option(help="The server's address. By default PACKHOUSE_SERVER.")]
Out = Annotated[Path, typer.Option("--out", "-o", help="The folder for the packages and manifest.json.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what the converters print.")]
BuildId = Annotated[str, typer.Argument(metavar="ID")]

group = typer.Typer(help="List, follow and cancel a server's builds.", no_args_is_help=True)


def connect(server: str | None) -> "Client":
    from packhouse.client import Client

    return Client(server, notify=lambda message: print(message, file=sys.stderr))


def submit(
    config: Annotated[Path, typer.Argument(help="A model config, in YAML or JSON.")],
    server: Server = None,
    out: Out = Path("dist"),
    priority: Annotated[
        Literal["nightly", "normal", "release"], typer.Option(case_sensitive=False)
    ] = "normal",
    wait: Annotated[bool, typer.Option(help="Without it, print the build's id and return.")] = True,
    verbose: Verbose = False,
) -> None:
    """Build on a server, with the same result as `build`."""
    from packhouse_shared import outdir
    from packhouse_shared.config import load_config
    from packhouse_shared.rest import Priority

    loaded = load_config(config)
    with connect(server) as client:
        if wait:
            outdir.prepare(out)
        build = client.submit_config(loaded, Priority(priority))
        if wait:
            print(f"build {build.id}: {client.url}/builds/{build.id}", file=sys.stderr)
            try:
                _collect(client, build.id, out, verbose)
            except InputError as error:
                raise placed(error, loaded) from None
        else:
            print(build.id)


def _collect(client: "Client", build_id: str, out: Path, verbose: bool) -> None:
    from packhouse.cli.display import Progress, print_summary
    from packhouse.web.report import write_report
    from packhouse_shared.events import Event

    shown = 0

    def show_log() -> None:
        nonlocal shown
        for line in client.logs(build_id, shown) if verbose else ():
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
        print(f"The build goes on. To stop it: packhouse builds cancel {build_id}", file=sys.stderr)
        raise
    if build.status == "cancelled":
        raise CancelledError(f"build {build_id} was cancelled")
    if build.manifest:
        client.download(build_id, out)
        write_report(out)
        print_summary(build.manifest, out)
    if build.error:
        raise build.error.to_exception()
    if build.manifest is None:
        raise MachineError(f"build {build_id} ended with no manifest")
    if not build.manifest.passed:
        raise typer.Exit(RefusedError.exit_code)


@group.command("list")
def list_builds(
    server: Server = None,
    status: str | None = None,
    name: str | None = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000)] = 20,
) -> None:
    """Newest first."""
    with connect(server) as client:
        for build in itertools.islice(client.builds(status and status.lower(), name), limit):
            when = f"{build.created_at:%Y-%m-%d %H:%M}"
            print(f"{build.id}  {when}  {build.status:9}  {build.name} {build.version}")


@group.command("wait")
def wait_for_build(
    build_id: BuildId, server: Server = None, out: Out = Path("dist"), verbose: Verbose = False
) -> None:
    """Follow a build to its end and download it, as `submit` does."""
    with connect(server) as client:
        _collect(client, build_id, out, verbose)


@group.command()
def logs(build_id: BuildId, server: Server = None) -> None:
    """Print what the model and the converters have printed."""
    with connect(server) as client:
        for line in client.logs(build_id):
            print(line)


@group.command()
def cancel(build_id: BuildId, server: Server = None) -> None:
    """Stop a build, and print its status."""
    with connect(server) as client:
        print(client.cancel(build_id).status)


def register(app: typer.Typer) -> None:
    app.command()(submit)
    app.add_typer(group, name="builds")
