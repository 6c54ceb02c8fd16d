"""Tells a package's format by its content."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from packhouse_shared.errors import InputError, unreadable
from packhouse_shared.formats import FORMATS, KINDS, SUFFIXES, Format

_START_BYTES = 512
# What a zip archive that is no package is, by the first of these that it holds.
_SOURCES = {
    "archive_format": "a torch.export archive",
    "serialized_exported_program.json": "a torch.export archive",
    "constants.pkl": "TorchScript without mobile bytecode",
    "data.pkl": "a checkpoint from torch.save",
}


def sniff(path: Path) -> Format | None:
    """The name decides only whose reader explains an unknown file."""
    by_name = SUFFIXES.get(path.suffix.lower())
    if path.is_dir():
        return _holding({each.name for each in path.iterdir()}) or by_name
    if path.exists() and not path.is_file():
        return None  # What is read from a pipe is gone.
    start = _start(path)
    if start.startswith(b"PK\x03\x04"):
        return _zipped(path) or by_name
    return next((row for row in FORMATS.values() if re.match(row.signature, start, re.DOTALL)), by_name)


def package_format(path: Path) -> Format:
    if found := sniff(path):
        return found
    if path.is_dir():
        raise InputError(f"{path} holds no package of a known kind: {KINDS}")
    # Pasted text may start with anything, and MIL is the one kind of package that is text.
    if path.is_file() and b"\0\0\0" not in _start(path):
        return SUFFIXES[".mil"]
    raise InputError(f"{path} is not a package of a known kind: {KINDS}")


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_START_BYTES)
    except OSError as error:
        raise unreadable(path, error) from None


def _holding(names: Collection[str]) -> Format | None:
    return next((row for row in FORMATS.values() if any(each in names for each in row.markers)), None)


def _zipped(path: Path) -> Format | None:
    # Imported here, as start-up is most of the time that listing a .pte takes.
    from packhouse_shared import archives

    names = {PurePosixPath(name).name for name in archives.names(path)}
    if found := _holding(names):
        return found
    for name, what in _SOURCES.items():
        if name in names:
            raise InputError(
                f"{path} is {what}, not a mobile package; `packhouse build` makes one from a model"
            )
    return None
