"""The `packhouse` command. Command modules import what they need inside each function, to start fast."""

import io
import sys

import typer

from packhouse.cli import (
    apps,
    bench,
    benchmarks,
    build,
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
    webhooks,
)
from packhouse_shared.errors import PackhouseError

app = typer.Typer(
    help="Turn PyTorch models into verified mobile packages.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for commands in (
    init,
    schema,
    doctor,
    build,
    run,
    inspect,
    ops,
    apps,
    service,
    bench,
    benchmarks,
    runner,
    release,
    models,
    webhooks,
):
    commands.register(app)

INTERRUPTED = 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    try:
        app(prog_name="packhouse")
    except PackhouseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(PackhouseError.exit_code)
