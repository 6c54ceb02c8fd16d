"""Samples as people keep them: a folder of images or WAV files, lines of text, or a table of texts."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packhouse_shared.config.files import files_under
from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text

MAX_SAMPLES = 10_000
Kind = Literal["image", "sound", "text"]

_MEDIA: dict[str, Kind] = {".wav": "sound"}
_MEDIA |= dict.fromkeys((".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm"), "image")
_TABLES = (".csv", ".tsv")
_COLUMNS = {"text": "text", "sentence": "text", "label": "label", "class": "label"}


@dataclass(frozen=True)
class Item:
    kind: Kind
    # A file, or the text itself.
    content: Path | str
    # For messages.
    place: str
    label: str | None = None


def needs_preprocessing(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (*_MEDIA, *_TABLES, ".txt")


def list_items(path: Path) -> list[Item]:
    if path.is_dir() or path.suffix.lower() in _MEDIA:
        items = _media(path)
    elif path.suffix.lower() in _TABLES:
        items = _table(path)
    else:
        lines = enumerate(read_text(path).split("\n"), 1)
        items = [
            Item("text", line.strip(), f"{path.name}:{number}") for number, line in lines if line.strip()
        ]
    if not items:
        raise InputError(f"{path.name} holds no text")
    if len(items) > MAX_SAMPLES:
        raise InputError(f"{path.name} holds {len(items):,} samples, and the limit is {MAX_SAMPLES:,}")
    return items


def _media(path: Path) -> list[Item]:
    """A file's label is the name of the subfolder that it is in."""
    items = []
    for file in files_under(path):
        if kind := _MEDIA.get(file.suffix.lower()):
            inside = file.relative_to(path.parent)
            items.append(
                Item(kind, file, inside.as_posix(), file.parent.name if len(inside.parts) > 2 else None)
            )
    if not items:
        raise InputError(f"{path.name} holds no images (JPEG, PNG, BMP, WebP, GIF, TIFF) and no WAV files")
    if other := next((item for item in items if item.kind != items[0].kind), None):
        raise InputError(f"{items[0].place} and {other.place} are of different kinds; give images or sounds")
    return items


def _table(path: Path) -> list[Item]:
    lines = ["" if line.strip() == "```" else line for line in read_text(path).split("\n")]
    start, separator, columns = _header(path, lines)
    body = "\n".join(lines[start:])
    try:
        rows = _rows(path, body, separator, start, csv.QUOTE_MINIMAL)
    except InputError:
        if separator != "\t":
            raise
        # Between tabs, a quotation mark is often just a character.
        rows = _rows(path, body, separator, start, csv.QUOTE_NONE)
    items = []
    for place, row in rows:
        cells = dict(zip(columns, row, strict=False))
        if any(row[len(columns) :]):
            raise InputError(f"{place}: more cells than the header has; put the text in quotation marks")
        if not cells.get("text"):
            raise InputError(f"{place}: the text is empty")
        if [_COLUMNS.get(cell.lower()) for cell in row[: len(columns)]] != columns:  # not the header again
            items.append(Item("text", cells["text"], place, cells.get("label") or None))
    return items


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str | None]]:
    """Its line number, the separator, and what each column holds. A title may stand above it."""
    for number, line in enumerate(lines[:20], 1):
        separator = max(",\t;|", key=line.count)
        columns = [_COLUMNS.get(cell.strip().strip('"').strip().lower()) for cell in line.split(separator)]
        if "text" not in columns:
            continue
        if repeated := [name for name in ("text", "label") if columns.count(name) > 1]:
            raise InputError(f"{path.name}:{number}: there are two columns for the {repeated[0]}")
        return number, separator if len(columns) > 1 or path.suffix.lower() == ".csv" else "\t", columns
    raise InputError(f"{path.name} has no header with a column named `text`; `label` is optional")


def _rows(
    path: Path, body: str, separator: str, start: int, quoting: Literal[0, 3]
) -> list[tuple[str, list[str]]]:
    reader = csv.reader(
        io.StringIO(body), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        rows = [(f"{path.name}:{start + reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(
            f"{path.name}:{start + reader.line_num}: {error}; check the quotation marks"
        ) from None
    return [(place, row) for place, row in rows if any(row)]
