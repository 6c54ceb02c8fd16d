"""`packhouse run`: gets a task's answer from a saved package, or runs it on arrays."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from packhouse.cli import extras
from packhouse.cli.options import Json, Verbose
from packhouse.cli.output import print_json, printable, say, warn
from packhouse.cli.paths import require_existing, require_output, require_package
from packhouse_shared.errors import InputError

_SHOWN_LABELS = 5


def run(
    package: Annotated[Path, typer.Argument(help="A package. For a task, its assets/ must be beside it.")],
    text: Annotated[str | None, typer.Option(help="The text to answer.")] = None,
    image: Annotated[Path | None, typer.Option(help="The picture to answer.")] = None,
    audio: Annotated[Path | None, typer.Option(help="The WAV file to transcribe.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Put the text in the model's chat template.")] = False,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The most tokens to write.")] = None,
    inputs: Annotated[
        Path | None, typer.Option(help="An .npz with an array for each input, by name or in order.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The .npz to write the outputs to.")] = None,
    method: Annotated[str | None, typer.Option(help="The method to call; by default the first.")] = None,
    steps: Annotated[
        bool,
        typer.Option("--steps", help="Call once for each index of the arrays' first axis, keeping state."),
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Get a package's answer to a text, a picture or a sound, or run it on arrays."""
    require_package(package)
    log = say if verbose else lambda line: None
    if sum(each is not None for each in (text, image, audio, inputs)) != 1:
        raise InputError("give one of --text, --image, --audio and --inputs")
    if inputs:
        if not out or chat or max_tokens:
            raise InputError("--inputs needs --out, and takes neither --chat nor --max-tokens")
        _run_on_arrays(package, inputs, out, method, steps, as_json, log)
        return
    if out or method or steps:
        raise InputError("--out, --method and --steps go with --inputs")
    if file := image or audio:
        require_existing(file)
        query: dict[str, Any] = {"kind": "image" if image else "sound", "content": str(file.absolute())}
    else:
        query = {"kind": "text", "content": _checked(text or "")}
    _answer(package, query | {"chat": chat, "max_tokens": max_tokens}, as_json, log)


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("--text is not valid UTF-8") from None
    return text


def _answer(package: Path, query: dict[str, Any], as_json: bool, log: Callable[[str], None]) -> None:
    from packhouse_shared.answers import answer_lines
    from packhouse_shared.task_file import TASK_FILE, read_task_file

    assets = package.absolute().parent / "assets"
    if not read_task_file(assets):
        raise InputError(
            f"there is no assets/{TASK_FILE} beside {package}; build it with a `task`, or give it --inputs"
        )
    extras.require("worker", "run")
    from packhouse_workers.pipeline.running import ask_package

    written = []

    def stream(piece: str) -> None:
        if piece and not as_json:
            written.append(piece)
            print("\n".join(map(printable, piece.expandtabs(4).split("\n"))), end="", flush=True)

    result = ask_package(package, assets, query, stream, log)
    answer = result["answer"]
    if as_json:
        print_json(answer)
    elif written:
        print()
    else:
        lines = answer_lines(answer, _SHOWN_LABELS if "labels" in answer else None)
        print("\n".join(map(printable, "\n".join(lines).split("\n"))))
    for warning in result["warnings"]:
        warn(warning)


def _run_on_arrays(
    package: Path,
    inputs: Path,
    out: Path,
    method: str | None,
    steps: bool,
    as_json: bool,
    log: Callable[[str], None],
) -> None:
    from packhouse_shared.config.samples import array_shapes

    require_existing(inputs)
    array_shapes(inputs)
    require_output(out, sources=[package, inputs])
    extras.require("worker", "run")
    from packhouse_workers.pipeline.running import run_package

    result = run_package(package, inputs, out, method, steps, log)
    for warning in result["warnings"]:
        warn(warning)
    if as_json:
        print_json({"outputs": result["outputs"]})
        return
    for name, description in result["outputs"].items():
        print(f"{name}: {description}")
