"""`packhouse build`: a config in, verified packages out."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import extras
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.config import LoadedConfig
    from packhouse_shared.events import Event
    from packhouse_shared.manifest import Manifest

    LocalBuilder = Callable[[LoadedConfig, Path, Callable[[Event], None]], Manifest]


def build(
    config: Annotated[Path, typer.Argument(help="The model config, in YAML or JSON.")],
    out: Annotated[Path, typer.Option(help="The folder for the packages and manifest.json.")] = Path("dist"),
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the converters' own logs.")] = False,
    cache: Annotated[bool, typer.Option(help="Reuse the stages whose inputs haven't changed.")] = True,
) -> None:
    """Convert a model on this machine, and verify each package against it."""
    from packhouse_shared.config import load_config

    loaded = load_config(config)
    extras.require("worker", "build")
    from packhouse.cli.display import Progress, print_summary
    from packhouse.web.report import write_report

    with Progress() as progress, local_builder(cache, progress.log if verbose else None) as build_one:
        manifest = build_one(loaded, out, progress.show)
    write_report(out)
    print_summary(manifest, out)
    raise typer.Exit(0 if manifest.passed else 1)


@contextmanager
def local_builder(cache: bool = True, log: Callable[[str], None] | None = None) -> Iterator["LocalBuilder"]:
    """Its builds share one set of children, so that the converters are imported once."""
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers import pipeline
    from packhouse_workers.execution.children import Children

    settings = WorkerSettings()
    stages = (
        pipeline.StageCache.open(settings, lambda text: print(f"warning: {text}", file=sys.stderr))
        if cache
        else None
    )
    # The model is the user's own, and may read whatever the user can.
    with Children(settings, confine=False) as children:

        def build_one(loaded: "LoadedConfig", out: Path, report: "Callable[[Event], None]") -> "Manifest":
            context = pipeline.Context(children, report, log or (lambda line: None), cache=stages)
            try:
                return pipeline.build(loaded.config, loaded.root, out, context)
            except InputError as error:
                raise placed(error, loaded) from None

        yield build_one


def placed(error: InputError, loaded: "LoadedConfig") -> InputError:
    """A stage knows only the key that is wrong; the document knows its line."""
    match = re.match(r"((\w+)[\w.]*): (.*)", error.message, re.DOTALL)
    if not match or match[2] not in type(loaded.config).model_fields:
        return error
    return InputError(f"{loaded.document.place(tuple(match[1].split('.')))}: {match[3]}", error.causes)


def register(app: typer.Typer) -> None:
    app.command()(build)
