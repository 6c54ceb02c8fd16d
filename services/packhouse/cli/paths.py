"""Checks of the paths that a command is given, before it does any work."""

import json
from collections.abc import Iterable
from pathlib import Path

from packhouse_shared.errors import InputError, unreadable


def require_existing(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None


def require_package(path: Path) -> None:
    """A build's folder or its manifest is the likeliest thing to be given in a package's place."""
    require_existing(path)
    manifest = path / "manifest.json" if path.is_dir() else path
    if manifest.name != "manifest.json":
        return
    try:
        packages = [
            str(manifest.parent / each["path"]) for each in json.loads(manifest.read_bytes())["packages"]
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return
    raise InputError(
        f"{path} is a whole build; give one of its packages: {', '.join(packages) or 'it has none'}"
    )


def require_folder(path: Path) -> None:
    """It is a folder, or can become one."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, not a folder")


def require_output(file: Path, sources: Iterable[Path] = ()) -> None:
    if file.is_dir() or not file.absolute().parent.is_dir():
        raise InputError(f"{file} can't be written: give a file in a folder that exists")
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise InputError(f"{file} is one of the files being read")
