"""Arguments and options that several commands share."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated

import typer

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FormatName

DEFAULT_CONFIG = Path("packhouse.yaml")
DEFAULT_OUT = Path("dist")

Id = Annotated[str, typer.Argument(metavar="ID")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to list.")]
Server = Annotated[str | None, typer.Option(help="The server's address. By default PACKHOUSE_SERVER.")]
Data = Annotated[Path | None, typer.Option(help="The service's folder. By default PACKHOUSE_DATA_DIR.")]

Config = Annotated[Path, typer.Argument(help="The model config, in YAML or JSON.")]
BuildOut = Annotated[Path, typer.Option("--out", "-o", help="The folder for the packages and manifest.json.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what converters and runtimes print.")]

Runtime = FormatName
ListsOut = Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.", show_default=False)]
RuntimeVersion = Annotated[str | None, typer.Option(help="Its runtime's release.")]
Backends = Annotated[str | None, typer.Option(help="The backends it links, between commas.")]
MinOs = Annotated[str | None, typer.Option(help="The oldest system it runs on, such as ios16.")]
JUnit = Annotated[Path | None, typer.Option(help="Write a JUnit report, with a test for each package.")]

ReleasePath = Annotated[Path, typer.Argument(help="The release file, in YAML or JSON.")]
Publish = Annotated[
    bool,
    typer.Option(
        "--publish", help="If it passes: register and promote its models, and record its candidates."
    ),
]


def split(text: str) -> list[str]:
    return text.replace(",", " ").split()


def choose(typed: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Words from repeated options or a list with commas."""
    from packhouse_shared.documents import suggestion

    words = [re.sub(r"[_ ]", "-", word.strip().lower()) for text in typed for word in text.split(",")]
    for word in filter(None, words):
        if word not in known:
            raise InputError(f"unknown {what} {word!r}; {suggestion(word, known)}")
    return list(dict.fromkeys(filter(None, words)))
