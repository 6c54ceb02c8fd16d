"""`packhouse ops`: operator lists for selective builds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from packhouse.cli.options import Backends, Json, JUnit, ListsOut, MinOs, Runtime, RuntimeVersion, split
from packhouse.cli.output import print_json, print_written, say, warn
from packhouse.cli.paths import require_folder
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.operators.needs import Needs

group = typer.Typer(
    name="ops", help="Operator lists: what models need, and what apps link.", no_args_is_help=True
)

Mode = Literal["safe", "static", "traced"]
Files = Annotated[
    list[Path],
    typer.Argument(
        help="Packages, manifests or operator lists. @FILE reads paths from FILE.", show_default=False
    ),
]
Dependencies = Annotated[
    str | None,
    typer.Option(help="A dependency graph from PyTorch's code analyzer, or `none`. Default: built in."),
]
ModeOption = Annotated[Mode, typer.Option(help="What a .ptl brings besides its roots.", case_sensitive=False)]


def _read(paths: list[Path], *, hashed: bool = False, partly: bool = False) -> list["Needs"]:
    """`partly` is for commands that only show: they take what passed of a build that did not."""
    from packhouse_shared.operators.sources import read_needs, with_hash
    from packhouse_shared.text import read_text

    expanded = []
    for path in paths:
        if str(path).startswith("@") and not path.exists():
            lines = read_text(Path(str(path)[1:])).split("\n")
            expanded += [Path(line.strip()) for line in lines if line.strip()]
        else:
            expanded.append(path)
    if paths and not expanded:
        raise InputError(f"{paths[0]} names no files")
    found = ((needs, path) for path in expanded for needs in read_needs(path, warn if partly else None))
    return [with_hash(needs, path) if hashed else needs for needs, path in found]


@group.command("list")
def list_operators(
    file: Annotated[Path, typer.Argument(help="A package, a manifest or an operator list.")],
    as_json: Json = False,
) -> None:
    """Print the operators that a runtime must register to load a file."""
    from packhouse.listing import print_listing

    print_listing(_read([file], partly=True), as_json=as_json)


@group.command()
def library(
    rules: Annotated[Path, typer.Argument(help="pt_operator_library rules, as YAML or a BUCK file.")],
    out: ListsOut,
    name: Annotated[str | None, typer.Option(help="The rule to build. Default: the one on top.")] = None,
    models: Annotated[
        list[Path] | None, typer.Option(help="Where `model:` is looked up. Repeatable.")
    ] = None,
    dependencies: Dependencies = None,
) -> None:
    """Write the model_operators.yaml of a pt_operator_library rule."""
    from packhouse.operators.library import Libraries
    from packhouse_shared import publishing
    from packhouse_shared.operators.graph import load_graph
    from packhouse_shared.operators.writing import is_as_written, write_files

    require_folder(out)
    libraries = Libraries(rules, _read(models or [], hashed=True), load_graph(dependencies))
    files = {"model_operators.yaml": libraries.model_operators(name)}
    with publishing.claim(out) as folder:
        changed = write_files(folder, files, [each for each in files if is_as_written(out / each)])
    for warning in libraries.warnings:
        warn(warning)
    print_written(out, changed)


@group.command()
def merge(
    files: Files,
    out: ListsOut,
    mode: ModeOption = "safe",
    dependencies: Dependencies = None,
    prune: Annotated[bool, typer.Option("--prune", help="Drop what no model needs any more.")] = False,
    as_json: Json = False,
) -> None:
    """Write the lists, header and build snippets of an app with these models."""
    from packhouse_shared import publishing
    from packhouse_shared.operators.app import app_files, earlier_selection, select, settle, write_app_files
    from packhouse_shared.operators.graph import load_graph

    require_folder(out)
    models = _read(files, hashed=True)
    needed = select(models, load_graph(dependencies), mode)
    settings = {"mode": mode, "dependencies": Path(dependencies or "built in").name}
    with publishing.claim(out) as folder:
        linked = settle(needed, None if prune else earlier_selection(out, models, **settings))
        changed = write_app_files(folder, app_files(linked, models, **settings))
    unused = needed.additions(linked)
    if as_json:
        operators = sorted(linked.whole.operators)
        print_json(
            {"operators": operators, "backends": linked.backends, "changed": changed, "unused": unused}
        )
    else:
        print_written(out, changed)
    if unused:
        say(f"kept {len(unused)} unneeded entries, so that nothing rebuilds; --prune drops them")
    lite = [model for model in models if model.format == "lite"]
    if mode == "traced" and any(model.trace and model.trace.traced_on == "worker" for model in lite):
        warn("these traces were made on a worker, and a phone may run other operators")


@group.command()
def diff(
    old: Annotated[Path, typer.Argument(help="A list, a package, or a folder from `ops merge`.")],
    new: Files,
    mode: ModeOption = "safe",
    dependencies: Dependencies = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit 1 if anything is added.")] = False,
    as_json: Json = False,
) -> None:
    """Show what NEW adds to OLD, and what of OLD it doesn't need."""
    from packhouse_shared.operators.app import compare
    from packhouse_shared.operators.graph import load_graph

    added, removed = compare(_read([old]), _read(new), load_graph(dependencies), mode)
    if as_json:
        print_json({"added": added, "removed": removed})
    else:
        lines = [*(f"+ {item}" for item in added), *(f"- {item}" for item in removed)]
        print("\n".join(lines) or "no difference")
    if exit_code and added:
        raise typer.Exit(1)


@group.command()
def why(operator: str, files: Files, dependencies: Dependencies = None, as_json: Json = False) -> None:
    """Show which models need an operator, and the chain of calls that leads to it. Exits 1 if none does."""
    from packhouse.operators import why as reasons
    from packhouse_shared.operators.graph import load_graph
    from packhouse_shared.operators.names import declared_operators, nearest, qualified

    operator = qualified(operator.strip())
    found = reasons.why(operator, _read(files, partly=True), load_graph(dependencies))
    if as_json:
        print_json({"operator": operator, "reasons": found})
    else:
        print("".join(f"{each.model}: {' -> '.join(each.chain)} ({each.how})\n" for each in found), end="")
    if not found:
        near = [] if operator in declared_operators() else nearest(operator[:100], declared_operators())
        say(f"no model needs {operator}" + (f"; did you mean {' or '.join(near)}?" if near else ""))
        raise typer.Exit(1)


@group.command()
def check(
    files: Files,
    against: Annotated[
        Path | None, typer.Option(help="The operator list that the app was built with, or `all`.")
    ] = None,
    runtime: Annotated[Runtime | None, typer.Option("--format", help="The app's runtime.")] = None,
    runtime_version: RuntimeVersion = None,
    backends: Backends = None,
    min_os: MinOs = None,
    builds: Annotated[Path | None, typer.Option(help="Or a YAML file of several app builds.")] = None,
    junit: JUnit = None,
    as_json: Json = False,
) -> None:
    """Say whether an app build can load these packages. Exits 1 unless it is known to."""
    from packhouse.cli.verdicts import report, reporting_errors
    from packhouse.operators.check import AppBuild, check_all
    from packhouse_shared.operators.app import read_linked

    with reporting_errors(junit):
        described = any(each is not None for each in (against, runtime, runtime_version, backends, min_os))
        if described == bool(builds):
            raise InputError(
                "describe one app build with --against and its other options, or several with --builds"
            )
        if builds:
            from packhouse.operators.builds import read_builds

            app_builds = read_builds(builds)
        else:
            linked = read_linked(against, runtime) if against else None
            names = None if backends is None else split(backends)
            app_builds = [
                AppBuild(str(against or "the app"), runtime, runtime_version, linked, names, min_os)
            ]
        packages = _read(files)
    verdicts = [verdict for build in app_builds for verdict in check_all(packages, build)]
    raise typer.Exit(int(not report(verdicts, junit, as_json)))
