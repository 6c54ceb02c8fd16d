"""`packhouse run`: runs a saved package on arrays."""

from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import extras
from packhouse_shared.errors import InputError


def run(
    package: Annotated[Path, typer.Argument(help="A .mlpackage, .mlmodelc, .pte or .ptl.")],
    inputs: Annotated[Path, typer.Option(help="An .npz with an array for each input, by name or in order.")],
    out: Annotated[Path, typer.Option(help="The .npz to write the outputs to.")],
    method: Annotated[str | None, typer.Option(help="The method to call; by default the first.")] = None,
    steps: Annotated[
        bool,
        typer.Option("--steps", help="Call once for each index of the arrays' first axis, keeping state."),
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the runtime's own logs.")] = False,
) -> None:
    """Run a package as if it were the source model."""
    from packhouse_shared.config.samples import array_shapes

    for path in (package, inputs):
        if not path.exists():
            raise InputError(f"no such file or folder: {path}")
    array_shapes(inputs)
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise InputError(f"--out {out}: give a file in a folder that exists")
    extras.require("worker", "run")
    from packhouse_workers.pipeline.running import run_package

    def log(line: str) -> None:
        if verbose:
            typer.echo(line, err=True)

    result = run_package(package, inputs, out, method, steps, log)
    for warning in result["warnings"]:
        typer.echo(f"warning: {warning}", err=True)
    for name, description in result["outputs"].items():
        typer.echo(f"{name}: {description}")


def register(app: typer.Typer) -> None:
    app.command()(run)
