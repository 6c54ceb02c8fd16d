"""`packhouse build`: a config in, verified packages out."""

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
    from packhouse.cli import local
    from packhouse.cli.build_display import print_summary
    from packhouse.cli.progress import Progress
    from packhouse.web.report import write_report

    with Progress() as progress, local.builder(cache, progress.log if verbose else None) as build_one:
        manifest = build_one(loaded, out, progress.show)
    write_report(out)
    print_summary(manifest, out)
    raise typer.Exit(int(not manifest.passed))
