"""`packhouse build`: a config in, verified packages out."""

from dataclasses import replace
from typing import Annotated

import typer

from packhouse.cli import extras
from packhouse.cli.options import DEFAULT_CONFIG, DEFAULT_OUT, BuildOut, Config, Verbose
from packhouse.cli.paths import require_folder


def build(
    config: Config = DEFAULT_CONFIG,
    out: BuildOut = DEFAULT_OUT,
    verbose: Verbose = False,
    cache: Annotated[bool, typer.Option(help="Reuse the stages whose inputs haven't changed.")] = True,
) -> None:
    """Convert a model on this machine, and verify each package against it."""
    from packhouse_shared.config import load_config

    loaded = load_config(config)
    require_folder(out)
    extras.require("worker", "build")
    from packhouse import local
    from packhouse.cli.build_display import print_summary
    from packhouse.cli.progress import Progress

    with Progress() as progress, local.session(cache) as context:
        context = replace(context, report=progress.show, log=progress.log if verbose else context.log)
        manifest = local.build(loaded, out, context)
    print_summary(manifest, out)
    raise typer.Exit(int(not manifest.passed))
