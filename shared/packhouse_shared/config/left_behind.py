"""The files beside a config that `submit` didn't upload.

A script that looks for one would go on without it. So their names travel, and a server adds stand-ins.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text

LISTING = ".packhouse-left-behind.json"
# Folders past this many names are listed whole, by their own.
_MOST_NAMES = 5000
# What tools keep for themselves, and what packhouse writes.
_IGNORED = ("__pycache__", ".git", ".egg-info", ".dist-info", "packhouse.lock", LISTING)


def is_plain_path(name: str) -> bool:
    parts = name.split("/")
    return (
        name.isprintable()
        and "\\" not in name
        and not name.startswith("~")
        and len(name.encode()) <= 1024
        and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in parts)
    )


class LeftBehind(BaseModel):
    """Paths are relative to the folder that holds the uploaded files."""

    # The config's own, where its script runs.
    folder: str = "."
    files: list[str] = []
    # Folders whose files aren't named.
    unlisted: list[str] = []

    @classmethod
    def find(cls, base: Path, root: Path, beside: Iterable[Path], uploaded: Collection[Path]) -> "LeftBehind":
        """Looks in `root` and the folders `beside`, nearest files first."""
        found = cls(folder=root.relative_to(base).as_posix())
        folders = list(dict.fromkeys([root, *beside]))
        given, needed = set(folders), {parent for file in uploaded for parent in file.parents}
        for folder in folders:
            entries = _entries(folder)
            is_a_tools = folder.name.startswith(".") or (folder / "pyvenv.cfg") in entries
            is_too_much = len(found.files) + len(folders) + len(entries) > _MOST_NAMES
            if (is_a_tools or is_too_much) and folder not in needed | given:
                found.unlisted.append(folder.relative_to(base).as_posix())
                continue
            for entry in entries:
                name = entry.relative_to(base).as_posix()
                if entry in uploaded or entry in given or not is_plain_path(name):
                    continue
                if os.path.isdir(entry):
                    folders.append(entry)
                else:
                    found.files.append(name)
        return found

    @classmethod
    def read(cls, base: Path) -> "LeftBehind | None":
        if not (base / LISTING).is_file():
            return None
        with suppress(ValidationError):
            listing = cls.model_validate_json(read_text(base / LISTING))
            if all(map(is_plain_path, {*listing.files, *listing.unlisted, listing.folder} - {"."})):
                return listing
        raise InputError(f"files: {LISTING} is not a listing of plain relative paths")


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(each for each in folder.iterdir() if not each.name.endswith(_IGNORED))
    except OSError:
        return []


def add_stand_ins(base: Path) -> None:
    """Each was last read at the time 0, so that a read shows even if Python doesn't see it."""
    listing = LeftBehind.read(base) or LeftBehind()
    try:
        for name in (listing.folder, *listing.unlisted):
            (base / name).mkdir(parents=True, exist_ok=True)
        for name in listing.files:
            (base / name).parent.mkdir(parents=True, exist_ok=True)
            with (base / name).open("xb") as file:
                file.write(b"\0 not uploaded\n")
            os.utime(base / name, (0, (base / name).stat().st_mtime))
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"files: {LISTING} names {name!r}, which clashes with another file") from None
