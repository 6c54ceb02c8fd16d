"""Plain lines: results on stdout, and everything else on stderr."""

import json
import sys
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path


def say(message: str) -> None:
    print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def printable(text: str) -> str:
    """Names come from files and servers, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_row(*cells: str | datetime) -> None:
    """One line of a listing. Times are local."""
    texts = (f"{each.astimezone():%Y-%m-%d %H:%M}" if isinstance(each, datetime) else each for each in cells)
    print(printable("  ".join(texts)).rstrip())


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=vars))


def print_written(folder: Path, changed: Mapping[str, bool]) -> None:
    for name, written in changed.items():
        print(f"{'wrote' if written else 'unchanged'} {folder / name}")
