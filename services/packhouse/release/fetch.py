"""Makes a folder hold exactly what a lock pins.

Everything that is missing is gathered and checked beside the folder's files before any of them is replaced,
so a download that fails leaves them whole, and goes on next time from where it stopped.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from packhouse.release.layout import lay_out
from packhouse.release.layout.entries import Tree
from packhouse.release.pinned import Lock
from packhouse_shared import publishing
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.hashing import hash_file
from packhouse_shared.rest import Blob

_INDEX, _OWNER, _PARTIAL = ".packhouse/files.json", ".packhouse/app", ".packhouse/partial"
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


def is_right(path: Path, file: Blob) -> bool:
    return path.is_file() and path.stat().st_size == file.size_bytes and hash_file(path) == file.sha256


def wrong_files(tree: Tree, out: Path) -> list[str]:
    return [path for path, content in tree.items() if not is_right(out / path, _as_blob(content))]


def _platforms(paths: Iterable[str]) -> set[str]:
    return {path.partition("/")[0] for path in paths}


def strays(known: Collection[str], out: Path) -> list[str]:
    """Other files in the folders that are compiled or copied into the app whole."""
    files = (
        file
        for name in sorted(_platforms(known))
        for file in sorted((out / name / _SOURCES[name]).rglob("*"))
    )
    paths = (
        file.relative_to(out).as_posix() for file in files if not file.is_dir() and file.name != ".DS_Store"
    )
    return [path for path in paths if path not in known]


def require_free(out: Path, app: str) -> None:
    """Finds out before a release check what would stop the fetch after it."""
    if out.exists():
        with publishing.claim(out) as folder:
            _require_owner(out, app)
            earlier = _listed(out)
            if earlier:
                folder.require_ours(strays(earlier, out), ())


def fetch(lock: Lock, out: Path, source: Source) -> Fetched:
    def read(path: str, file: Blob) -> bytes:
        if is_right(out / path, file):
            return (out / path).read_bytes()
        (out / _PARTIAL).mkdir(parents=True, exist_ok=True)
        _download(file, out / _PARTIAL / file.sha256, source, path)
        return (out / _PARTIAL / file.sha256).read_bytes()

    with publishing.claim(out) as folder, folder.writing():
        _require_owner(out, lock.app)
        tree = lay_out(lock, read)
        earlier, wrong = _listed(out), wrong_files(tree, out)
        folder.require_ours([*wrong, *(path for path in strays(tree, out) if path not in earlier)], earlier)
        (out / _PARTIAL).mkdir(parents=True, exist_ok=True)
        ready = _gather({path: tree[path] for path in wrong}, out / _PARTIAL, source)
        records = {_INDEX: json.dumps(sorted(tree), indent=1).encode(), _OWNER: lock.app.encode()}
        stale = set(earlier) - set(tree)
        folder.publish({**ready, **records}, {*stale, *wrong, *records})
        shutil.rmtree(out / _PARTIAL)
    return Fetched(len(wrong), len(tree) - len(wrong), len(stale))


def _require_owner(out: Path, app: str) -> None:
    if (out / _OWNER).exists() and (owner := (out / _OWNER).read_text(encoding="utf-8")) != app:
        raise InputError(f"{out} holds the models of another app, {owner!r}; choose another --out")


def _listed(out: Path) -> list[str]:
    """What the last fetch wrote."""
    try:
        paths = json.loads((out / _INDEX).read_bytes())
        return [path for path in paths if path.startswith(("ios/", "android/")) and publishing.is_plain(path)]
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
    return ready


def _download(file: Blob, partial: Path, source: Source, name: str) -> None:
    # What an earlier run left may itself be damaged, and then one more try starts from nothing.
    for _ in range(2 if partial.exists() else 1):
        source(file, partial)
        if is_right(partial, file):
            return
        partial.unlink(missing_ok=True)
    raise RefusedError(f"what arrived for {name} is not what the lock pins; no file was changed")
