"""The `packhouse` command. Command modules import what they need inside each function, to start fast."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from packhouse.cli import (
    access,
    apps,
    bench,
    benchmarks,
    build,
    builds,
    doctor,
    init,
    inspect,
    models,
    ops,
    release,
    run,
    runner,
    schema,
    service,
    streams,
    upkeep,
    webhooks,
)
from packhouse.cli.flags import BareFlags
from packhouse.cli.output import say
from packhouse_shared.errors import MachineError, PackhouseError, unreadable

# Under the headings that `--help` shows.
_COMMANDS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Making packages": [init.init, build.build, schema.schema, doctor.doctor],
    "Checking them": [run.run, inspect.inspect, inspect.diff, bench.bench, benchmarks.group],
    "Using a server": [builds.submit, builds.group, runner.group, webhooks.webhooks, webhooks.triggers],
    "Operating a server": [
        *(service.serve, service.worker, access.tokens, access.projects),
        *(upkeep.migrate, upkeep.gc, upkeep.backup, upkeep.restore),
    ],
    "Shipping": [ops.group, apps.group, release.group, models.group],
}

app = typer.Typer(cls=BareFlags, no_args_is_help=True, pretty_exceptions_enable=False)
for heading, commands in _COMMANDS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=heading)
        else:
            app.command(rich_help_panel=heading)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"packhouse {version('packhouse')}")
        raise typer.Exit


@app.callback()
def _packhouse(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn PyTorch models into verified mobile packages."""


def main() -> None:
    streams.prepare()
    try:
        app(prog_name="packhouse")
    except (PackhouseError, OSError) as raised:
        error = _explained(raised) if isinstance(raised, OSError) else raised
        say(f"error: {error}")
        sys.exit(error.exit_code)
    except Exception as error:
        # Python would exit with 1, which a pipeline takes for a verdict on the model.
        sys.excepthook(type(error), error, error.__traceback__)
        say("error: this is a fault in packhouse")
        sys.exit(MachineError.exit_code)


def _explained(error: OSError) -> PackhouseError:
    if error.filename is None:
        return MachineError(error.strerror or str(error))
    wrong_path = unreadable(error.filename, error)
    is_mistake = isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError)
    return wrong_path if is_mistake else MachineError(wrong_path.message)
