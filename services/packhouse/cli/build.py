"""`packhouse build`: a config in, verified packages out."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import extras
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.config import LoadedConfig
    from packhouse_shared.manifest import Manifest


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
    from packhouse.cli.display import print_summary
    from packhouse.web.report import write_report

    manifest = build_locally(loaded, out, verbose, cache)
    write_report(out)
    print_summary(manifest, out)
    raise typer.Exit(0 if manifest.passed else 1)


def build_locally(loaded: "LoadedConfig", out: Path, verbose: bool = False, cache: bool = True) -> "Manifest":
    from packhouse.cli.display import Progress
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers import pipeline
    from packhouse_workers.execution.children import Children

    settings = WorkerSettings()
    stages = pipeline.StageCache(settings.cache_dir / "stages", settings.cache_size) if cache else None
    # The model is the user's own, and may read whatever the user can.
    with Children(settings, confine=False) as children, Progress() as progress:
        context = pipeline.Context(
            children, progress.show, progress.log if verbose else lambda line: None, cache=stages
        )
        try:
            return pipeline.build(loaded.config, loaded.root, out, context)
        except InputError as error:
            raise placed(error, loaded) from None


def placed(error: InputError, loaded: "LoadedConfig") -> InputError:
    """A stage knows only the key that is wrong; the document knows its line."""
    match = re.match(r"((\w+)[\w.]*): (.*)", error.message, re.DOTALL)
    if not match or match[2] not in type(loaded.config).model_fields:
        return error
    return InputError(f"{loaded.document.place(tuple(match[1].split('.')))}: {match[3]}", error.causes)


def register(app: typer.Typer) -> None:
    app.command()(build)
