"""Keeps each stage's result and files in a folder, under the hash of all that went into them."""

import hashlib
import json
import os
import platform
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import packhouse_shared
import packhouse_workers
from packhouse_shared.hashing import hash_files, hash_listing, size_of

_TOOLS = ("packhouse", "torch", "coremltools", "executorch", "torchao", "transformers", "numpy")
_ABANDONED_AFTER_SECONDS = 24 * 3600


@cache
def tool_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {tool: version(tool) for tool in _TOOLS}


@cache
def _own_code() -> str:
    """A checkout changes without its version doing so."""
    digest = hashlib.sha256()
    for package in (packhouse_shared, packhouse_workers):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def cache_key(*inputs: Any) -> str:
    return _hash_json([tool_versions(), _own_code(), platform.system(), platform.machine(), *inputs])


@dataclass(frozen=True)
class Entry:
    result: Any
    # The hash of the files.
    digest: str


@dataclass(frozen=True)
class StageCache:
    """Entries appear whole, by a rename, and are hashed on the way out. Any fault is a miss."""

    folder: Path
    max_bytes: int

    def peek(self, key: str) -> Any:
        """The result alone, or None."""
        try:
            seal, _, text = (self.folder / key / "entry").read_text(encoding="utf-8").partition("\n")
        except (OSError, ValueError):
            return None
        return json.loads(text) if seal == _hash_json([key, text]) else None

    def restore(self, key: str, into: Path | None = None, *, link: bool = False) -> Entry | None:
        """With `link`, the files may be the cache's own, and must only be read."""
        stored = self.peek(key)
        if stored is None:
            return None
        try:
            if into:
                _copy(self.folder / key / "files", into, link)
            if not into or hash_listing(hash_files(into)) == stored["digest"]:
                os.utime(self.folder / key)
                return Entry(stored["result"], stored["digest"])
        except OSError:
            pass
        if into:
            shutil.rmtree(into, ignore_errors=True)
            into.mkdir(parents=True, exist_ok=True)
        return None

    def store(self, key: str, result: Any, files: Path | None = None, *, link: bool = False) -> Entry:
        entry = Entry(result, hash_listing(hash_files(files) if files else {}))
        size = size_of(files) if files else 0
        if size > self.max_bytes:
            return entry
        # A cache that is full or read-only only makes the next build slower.
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".new-", dir=self.folder) as work:
                new = Path(work, "new")
                new.mkdir()
                if files:
                    _copy(files, new / "files", link)
                text = json.dumps({"result": result, "digest": entry.digest})
                (new / "entry").write_text(f"{_hash_json([key, text])}\n{text}", encoding="utf-8")
                with suppress(FileNotFoundError):
                    (self.folder / key).rename(Path(work, "old"))
                new.rename(self.folder / key)
            self._evict()
        return entry

    def _evict(self) -> None:
        """Least recently used first."""
        entries = []
        for path in self.folder.iterdir():
            with suppress(OSError):
                used = path.stat().st_mtime
                if not path.name.startswith("."):
                    entries.append((used, size_of(path), path))
                elif time.time() - used > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(path)
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                shutil.rmtree(path, ignore_errors=True)


def _copy(source: Path, destination: Path, link: bool) -> None:
    def link_or_copy(file: str, target: str) -> None:
        try:
            os.link(file, target)
        except OSError:
            shutil.copyfile(file, target)

    shutil.copytree(
        source, destination, copy_function=link_or_copy if link else shutil.copyfile, dirs_exist_ok=True
    )
