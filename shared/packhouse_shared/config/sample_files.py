"""Samples as people keep them: a folder of images or WAV files, lines of text, or a table of texts."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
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
_COLUMNS = {
    "text": ("text", "texts", "sentence", "sentences"),
    "label": ("label", "labels", "class", "classes", "label id", "label name", "class id", "class name"),
}
_MOST_COLUMNS = 10_000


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
        lines = enumerate(_lines(read_text(path)), 1)
        items = _limited(
            Item("text", line.strip(), f"{path.name}:{number}") for number, line in lines if line.strip()
        )
    if not items:
        raise InputError(f"{path.name} holds no text")
    if len(items) > MAX_SAMPLES:
        raise InputError(f"{path.name} holds too many samples; the limit is {MAX_SAMPLES:,}")
    return items


def _limited(items: Iterable[Item]) -> list[Item]:
    return list(islice(items, MAX_SAMPLES + 1))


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


def _lines(text: str) -> Iterator[str]:
    """One at a time, so that a file past the limit costs little."""
    return ("\n" if line[0].strip() == "```" else line[0] for line in re.finditer(".*\n|.+", text))


def _table(path: Path) -> list[Item]:
    text = read_text(path)
    start, separator, columns = _header(path, _lines(text))

    def read(quoting: Literal[0, 3]) -> list[Item]:
        rows = _rows(path, islice(_lines(text), start, None), separator, start, quoting)
        return _limited(_cells(rows, columns))

    try:
        return read(csv.QUOTE_MINIMAL)
    except _QuotingError:
        if separator != "\t":
            raise
        # Between tabs, a quotation mark is often just a character.
        return read(csv.QUOTE_NONE)


def _cells(rows: Iterable[tuple[str, list[str]]], columns: list[str | None]) -> Iterator[Item]:
    for place, row in rows:
        cells = dict(zip(columns, row, strict=False))
        if any(row[len(columns) :]):
            raise InputError(f"{place}: more cells than the header has; put the text in quotation marks")
        if not cells.get("text"):
            raise InputError(f"{place}: the text is empty")
        if _columns(row[: len(columns)]) != columns:  # not the header again
            yield Item("text", cells["text"], place, cells.get("label") or None)


def _columns(names: list[str]) -> list[str | None]:
    """What each column holds. Of several that may hold the same, those with the plainest name do."""
    words = [re.sub(r"[\s_-]+", " ", name.strip().strip('"').strip().lower()) for name in names]
    chosen = {
        next((each for each in spellings if each in words), None): held
        for held, spellings in _COLUMNS.items()
    }
    return [chosen.get(word) for word in words]


def _header(path: Path, lines: Iterable[str]) -> tuple[int, str, list[str | None]]:
    """Its line number, the separator, and what each column holds. A title may stand above it."""
    for number, line in enumerate(islice(lines, 20), 1):
        separator = max(",\t;|", key=line.count)
        columns = _columns(line.split(separator, _MOST_COLUMNS))
        if "text" not in columns:
            continue
        if repeated := [name for name in ("text", "label") if columns.count(name) > 1]:
            raise InputError(f"{path.name}:{number}: there are two columns for the {repeated[0]}")
        return number, separator if len(columns) > 1 or path.suffix.lower() == ".csv" else "\t", columns
    raise InputError(f"{path.name} has no header with a column named `text`; `label` is optional")


class _QuotingError(InputError):
    pass


def _rows(
    path: Path, lines: Iterable[str], separator: str, start: int, quoting: Literal[0, 3]
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path.name}:{start + reader.line_num}", cells
    except csv.Error as error:
        raise _QuotingError(
            f"{path.name}:{start + reader.line_num}: {error}; check the quotation marks"
        ) from None
