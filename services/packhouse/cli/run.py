"""`packhouse run`: runs a saved package on arrays."""

from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import extras
from packhouse.cli.options import Verbose
from packhouse.cli.output import say, warn
from packhouse.cli.paths import require_existing, require_output, require_package


def run(
    package: Annotated[Path, typer.Argument(help="A .mlpackage, .mlmodelc, .pte or .ptl.")],
    inputs: Annotated[Path, typer.Option(help="An .npz with an array for each input, by name or in order.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The .npz to write the outputs to.")],
    method: Annotated[str | None, typer.Option(help="The method to call; by default the first.")] = None,
    steps: Annotated[
        bool,
        typer.Option("--steps", help="Call once for each index of the arrays' first axis, keeping state."),
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Run a package as if it were the source model."""
    from packhouse_shared.config.samples import array_shapes

    require_package(package)
    require_existing(inputs)
    array_shapes(inputs)
    require_output(out, sources=[package, inputs])
    extras.require("worker", "run")
    from packhouse_workers.pipeline.running import run_package

    result = run_package(package, inputs, out, method, steps, say if verbose else lambda line: None)
    for warning in result["warnings"]:
        warn(warning)
    for name, description in result["outputs"].items():
        print(f"{name}: {description}")
