"""Puts a finished build in the user's output folder, in place of the one before."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.errors import InputError


def prepare(out: Path) -> None:
    """Finds out before any work whether the folder can take a build."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} can't be the output folder: {error.strerror}") from None
    _earlier_files(out)


def publish(staged: Path, out: Path) -> None:
    """Removes only what the earlier manifest lists, so that no stale package passes for a new one."""
    prepare(out)
    earlier = _earlier_files(out)
    (out / MANIFEST_FILE).unlink(missing_ok=True)
    for path in earlier:
        _remove(path)
        with suppress(OSError):
            for folder in path.relative_to(out).parents[:-1]:
                (out / folder).rmdir()
    for path in _listed_files(staged):
        destination = out / path.relative_to(staged)
        destination.parent.mkdir(parents=True, exist_ok=True)
        _remove(destination)
        shutil.move(path, destination)
    shutil.move(staged / MANIFEST_FILE, out / MANIFEST_FILE)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _earlier_files(out: Path) -> list[Path]:
    return _listed_files(out) if (out / MANIFEST_FILE).exists() else []


def _listed_files(folder: Path) -> list[Path]:
    manifest = folder / MANIFEST_FILE
    try:
        packages = json.loads(manifest.read_bytes())["packages"]
        paths = [folder / name for entry in packages for name in (entry["path"], *entry["files"])]
    except (ValueError, KeyError, TypeError, OSError):
        raise InputError(
            f"{manifest} is not a packhouse manifest; move it, or choose another --out"
        ) from None
    for path in paths:
        if folder.resolve() not in path.resolve().parents:
            raise InputError(f"{manifest} names {path}, which is outside its folder")
    return paths
