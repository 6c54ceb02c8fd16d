"""Keeps each stage's result and files in a folder, under the hash of all that went into them."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packhouse_shared.hashing import fingerprint, hash_file, hash_files, hash_listing, size_of

if TYPE_CHECKING:
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_workers.pipeline.bucket import Bucket

_ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Entry:
    result: Any
    # The hash of each file, by its path.
    files: dict[str, str]

    @property
    def digest(self) -> str:
        return hash_listing(self.files)


@dataclass(frozen=True)
class StageCache:
    """Entries appear whole, by a rename, and are hashed on the way out. Any fault is a miss."""

    folder: Path
    max_bytes: int
    # Asked for what the folder lacks, and given all that is stored.
    bucket: "Bucket | None" = None
    # Caches of different scopes share the room, and no entry.
    scope: str = ""

    @classmethod
    def open(cls, settings: "WorkerSettings", warn: Callable[[str], None]) -> "StageCache":
        bucket = None
        if settings.cache_url:
            from packhouse_workers.pipeline.bucket import Bucket

            bucket = Bucket(settings.cache_url, settings.cache_size, warn)
        return cls(settings.cache_dir / "stages", settings.cache_size, bucket)

    def _read(self, key: str) -> Any:
        if self.bucket and not (self.folder / key).exists():
            with suppress(OSError), self._new_entry(key) as new:
                if not self.bucket.download(key, new):
                    raise FileNotFoundError
        try:
            seal, _, text = (self.folder / key / "entry").read_text(encoding="utf-8").partition("\n")
        except (OSError, ValueError):
            return None
        return json.loads(text) if seal == fingerprint(key, text) else None

    def restore(self, key: str, into: Path | None = None, *, link: bool = False) -> Entry | None:
        """With `link`, the files may be the cache's own, and must only be read."""
        key = fingerprint(self.scope, key)
        stored = self._read(key)
        if stored is None:
            return None
        entry = Entry(**stored)
        try:
            for name in entry.files:
                if into and not _restore(self.folder / key / "files", into, name, entry.files[name], link):
                    break
            else:
                with suppress(OSError):  # The cache may be read-only.
                    os.utime(self.folder / key)
                return entry
        except OSError:
            pass
        if into:
            shutil.rmtree(into, ignore_errors=True)
            into.mkdir(parents=True, exist_ok=True)
        return None

    def store(self, key: str, result: Any, files: Path | None = None, *, link: bool = False) -> Entry:
        key, entry = fingerprint(self.scope, key), Entry(result, hash_files(files) if files else {})
        if files and size_of(files) > self.max_bytes:
            return entry
        # A cache that is full or read-only only makes the next build slower.
        with suppress(OSError), self._new_entry(key) as new:
            if files:
                for name in entry.files:
                    _copy(files / name, new / "files" / name, link)
            text = json.dumps(vars(entry))
            (new / "entry").write_text(f"{fingerprint(key, text)}\n{text}", encoding="utf-8")
            if self.bucket:
                self.bucket.upload(key, new)
        return entry

    @contextmanager
    def _new_entry(self, key: str) -> Iterator[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=self.folder) as work:
            new = Path(work, "new")
            new.mkdir()
            yield new
            with suppress(FileNotFoundError):
                (self.folder / key).rename(Path(work, "old"))
            new.rename(self.folder / key)
        self._evict()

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


def _restore(stored: Path, into: Path, name: str, digest: str, link: bool) -> bool:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        return False
    _copy(stored / name, into / name, link)
    return hash_file(into / name) == digest


def _copy(file: Path, destination: Path, link: bool) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if link:
        with suppress(OSError):
            return os.link(file, destination)
    shutil.copyfile(file, destination)
    return None
