"""`packhouse apps`: an app's models, files and shipped builds on a server."""

from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import clients
from packhouse.cli.options import (
    Backends,
    Json,
    JUnit,
    ListsOut,
    MinOs,
    Runtime,
    RuntimeVersion,
    Server,
    split,
)
from packhouse.cli.output import print_written
from packhouse.cli.paths import require_folder
from packhouse_shared.errors import InputError, MachineError

group = typer.Typer(
    name="apps",
    help="Apps on a server: their models, native build files and shipped builds.",
    no_args_is_help=True,
)

Source = Annotated[Path | None, typer.Argument(help="A package, or the manifest of a local build.")]
BuildId = Annotated[str | None, typer.Option(help="Or a build on the server.")]


def _packages(source: Path | None, build_id: str | None) -> dict[str, object]:
    from packhouse_shared.operators.sources import read_needs, with_hash

    if bool(source) == bool(build_id):
        raise InputError("give a package or a manifest, or else --build-id")
    if not source:
        return {"build_id": build_id}
    packages = [with_hash(needs, source) for needs in read_needs(source)]
    if any(needs.listed for needs in packages):
        raise InputError(f"{source} is an operator list; give a package or a manifest")
    return {"packages": [needs.to_json() for needs in packages]}


@group.command()
def put(
    app: str,
    model: str,
    source: Source = None,
    build_id: BuildId = None,
    version: Annotated[str | None, typer.Option(help="By default the manifest's.")] = None,
    server: Server = None,
) -> None:
    """Make this the version of a model that the app has in production. Creates the app if need be."""
    from packhouse.client import address
    from packhouse.operators.rest import Change

    body = _packages(source, build_id) | {"version": version}
    with clients.builds(server) as client:
        client.request("POST", address("apps"), json={"name": app})
        change = client.call(Change, "PUT", address("apps", app, "models", model), json=body)
    for line in (*(f"+ {item}" for item in change.added), *(f"- {item}" for item in change.removed)):
        print(line)
    print("the native build's files changed" if change.rebuild else "nothing to rebuild")


@group.command()
def pull(app: str, out: ListsOut, server: Server = None) -> None:
    """Write the app's lists, header and snippets, touching only those that changed."""
    from packhouse.client import address
    from packhouse_shared import publishing
    from packhouse_shared.operators.app import write_app_files
    from packhouse_shared.rest import Artifact, Page

    require_folder(out)
    with clients.builds(server) as client:
        paths = [item.path for item in client.pages(Page[Artifact], address("apps", app, "files"))]
        if not all((out / path).resolve().is_relative_to(out.resolve()) for path in paths):
            raise MachineError(f"the server names a file outside {out}")
        files = {
            path: client.request("GET", address("apps", app, "files", *path.split("/"))).text
            for path in paths
        }
    with publishing.claim(out) as folder:
        print_written(out, write_app_files(folder, files))


@group.command()
def ship(
    app: str,
    build: str,
    runtime: Annotated[Runtime, typer.Option("--format", help="The build's runtime.")],
    operators: Annotated[Path | None, typer.Option(help="The list that it was built with, or `all`.")] = None,
    from_app: Annotated[
        bool, typer.Option("--from-app", help="Or: it was built with the app's files.")
    ] = False,
    runtime_version: RuntimeVersion = None,
    backends: Backends = None,
    min_os: MinOs = None,
    server: Server = None,
) -> None:
    """Record a build of the app that is in the field."""
    from packhouse.client import address
    from packhouse_shared.operators.app import read_linked
    from packhouse_shared.operators.writing import list_text

    body = {
        "format": runtime,
        "operators": operators and list_text(read_linked(operators, runtime)),
        "from_app": from_app,
        "runtime_version": runtime_version,
        "backends": None if backends is None else split(backends),
        "min_os": min_os,
    }
    with clients.builds(server) as client:
        client.request("POST", address("apps"), json={"name": app})
        client.request("PUT", address("apps", app, "builds", build), json=body)
    print(f"recorded build {build} of {app}")


@group.command()
def check(
    app: str,
    source: Source = None,
    build_id: BuildId = None,
    app_build: Annotated[
        str | None, typer.Option(help="Instead, check all production models against this.")
    ] = None,
    junit: JUnit = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Say which shipped builds can load a package. Exits 1 unless all are known to."""
    from packhouse.cli.verdicts import report, reporting_errors
    from packhouse.client import address
    from packhouse.operators.rest import Report

    if app_build and (source or build_id):
        raise InputError("--app-build checks the app's own models, so give no package with it")
    with reporting_errors(junit), clients.builds(server) as client:
        if app_build:
            result = client.call(Report, "GET", address("apps", app, "builds", app_build, "check"))
        else:
            result = client.call(
                Report, "POST", address("apps", app, "check"), json=_packages(source, build_id)
            )
        if not result.verdicts:
            raise InputError(f"nothing to check: {app} has no {'models' if app_build else 'shipped builds'}")
    raise typer.Exit(int(not report(result.verdicts, junit, as_json)))
