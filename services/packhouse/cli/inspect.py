"""`packhouse inspect` and `packhouse diff`: what is in a package, without running it."""

from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli.options import Json
from packhouse.cli.paths import require_package
from packhouse_shared.formats import KINDS

Package = Annotated[
    Path,
    typer.Argument(
        help=f"The package: {KINDS}; or Core ML as .mlmodelc, .mlmodel, a zip or MIL text.",
        show_default=False,
    ),
]


def inspect(file: Package, as_json: Json = False) -> None:
    """Describe a package: its interface, operators, weights, costs and hazards."""
    from packhouse_shared.readers.describe import describe

    require_package(file)
    description = describe(file)
    if as_json:
        print(description.model_dump_json(indent=2, serialize_as_any=True))
    else:
        from packhouse.cli.inspect_display import print_description

        print_description(description)


def diff(
    a: Package,
    b: Package,
    as_json: Json = False,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if they differ.")] = False,
) -> None:
    """Compare two packages: their interfaces, operators, costs and weights."""
    from packhouse.difference import compare

    require_package(a)
    require_package(b)
    difference = compare(a, b)
    if as_json:
        print(difference.model_dump_json(indent=2))
    else:
        from packhouse.cli.inspect_display import print_difference

        print_difference(difference)
    if exit_code and not difference.same:
        raise typer.Exit(1)
