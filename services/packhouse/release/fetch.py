"""Makes a folder hold exactly what a lock pins.

Everything that is missing is gathered and checked beside the folder's files before any of them is replaced,
so a download that fails leaves them whole, and goes on next time from where it stopped.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packhouse.release.layout.entries import Tree
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.hashing import hash_file
from packhouse_shared.operators.writing import write_if_changed
from packhouse_shared.rest import Blob

_STATE = ".packhouse"
_SOURCES = {"ios": "Sources", "android": "src"}

# Adds to a partial file what it lacks of a pinned one.
Source = Callable[[Blob, Path], None]


@dataclass(frozen=True)
class Fetched:
    written: int
    unchanged: int
    removed: int


def _as_blob(content: str | Blob) -> Blob:
    if isinstance(content, Blob):
        return content
    data = content.encode()
    return Blob(sha256=hashlib.sha256(data).hexdigest(), size_bytes=len(data))


def _is_right(path: Path, file: Blob) -> bool:
    return path.is_file() and path.stat().st_size == file.size_bytes and hash_file(path) == file.sha256


def wrong_files(tree: Tree, out: Path) -> list[str]:
    return [path for path, content in tree.items() if not _is_right(out / path, _as_blob(content))]


def _platforms(paths: Iterable[str]) -> set[str]:
    return {path.partition("/")[0] for path in paths}


def strays(tree: Tree, out: Path) -> list[str]:
    """Files that the lock doesn't pin, in the folders that are compiled or copied into the app whole."""
    files = (
        file for name in sorted(_platforms(tree)) for file in sorted((out / name / _SOURCES[name]).rglob("*"))
    )
    paths = (
        file.relative_to(out).as_posix() for file in files if not file.is_dir() and file.name != ".DS_Store"
    )
    return [path for path in paths if path not in tree]


def fetch(tree: Tree, out: Path, source: Source) -> Fetched:
    with _alone_in(out) as state:
        index, staging = state / "files.json", state / "partial"
        staging.mkdir(exist_ok=True)
        earlier, wrong, unpinned = _listed(index), wrong_files(tree, out), strays(tree, out)
        # An app's own ios/ or android/ folder must never be taken for ours.
        ours = _platforms(earlier)
        for path in (*wrong, *unpinned):
            if not _platforms([path]) <= ours and (out / path).exists():
                raise InputError(
                    f"{out / path} was not written by `release fetch`; move it, or choose another --out"
                )
        ready = _gather({path: tree[path] for path in wrong}, staging, source)

        # Listed before they are written, so that a fetch which is cut short leaves nothing unaccounted for.
        write_if_changed(index, json.dumps(sorted({*earlier, *tree}), indent=1))
        stale = {*earlier, *unpinned} - set(tree)
        for path in stale:
            _remove(out / path, out)
        for path, file in ready.items():
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            file.replace(out / path)
        write_if_changed(index, json.dumps(sorted(tree), indent=1))
        shutil.rmtree(staging)
    return Fetched(len(wrong), len(tree) - len(wrong), len(stale))


@contextmanager
def _alone_in(out: Path) -> Iterator[Path]:
    """Two build steps may fetch into one folder at once."""
    state = out / _STATE
    try:
        state.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} can't be the output folder: {error.strerror}") from None
    with (state / "busy").open("a") as busy:
        fcntl.flock(busy, fcntl.LOCK_EX)
        yield state


def _listed(index: Path) -> list[str]:
    """What earlier fetches wrote."""
    try:
        paths = json.loads(index.read_bytes())
        return [
            path for path in paths if path.startswith(("ios/", "android/")) and ".." not in path.split("/")
        ]
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return []


def _gather(wanted: Tree, staging: Path, source: Source) -> dict[str, Path]:
    """Gives a checked file for each path. Contents that several paths share are downloaded once."""
    ready: dict[str, Path] = {}
    downloaded: set[str] = set()
    for number, (path, content) in enumerate(wanted.items()):
        ready[path] = staging / str(number)
        if isinstance(content, str):
            ready[path].write_bytes(content.encode())
        elif content.sha256 in downloaded:
            shutil.copyfile(staging / content.sha256, ready[path])
        else:
            ready[path] = staging / content.sha256
            _download(content, ready[path], source, path)
            downloaded.add(content.sha256)
        with ready[path].open("rb") as file:
            os.fsync(file.fileno())
    return ready


def _download(file: Blob, partial: Path, source: Source, name: str) -> None:
    # What an earlier run left may itself be damaged, and then one more try starts from nothing.
    for _ in range(2 if partial.exists() else 1):
        source(file, partial)
        if _is_right(partial, file):
            return
        partial.unlink(missing_ok=True)
    raise RefusedError(f"what arrived for {name} is not what the lock pins; no file was changed")


def _remove(path: Path, out: Path) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        for folder in path.relative_to(out).parents[:-1]:
            (out / folder).rmdir()
