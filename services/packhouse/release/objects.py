"""The files of releases that were built on this machine, by hash, for `release fetch` to restore."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from packhouse_shared.settings.worker import WorkerSettings


class Objects:
    def __init__(self) -> None:
        settings = WorkerSettings()
        self.folder, self._max_bytes = settings.cache_dir / "releases", settings.cache_size

    def path(self, sha256: str) -> Path:
        return self.folder / sha256

    def take(self, file: Path, sha256: str) -> None:
        """Replaces what is there, which mends an object that was damaged."""
        partial = self.folder / f".{sha256}.{os.getpid()}"
        shutil.move(file, partial)
        partial.replace(self.path(sha256))

    def trim(self, keep: Collection[str]) -> None:
        """Drops the oldest files until the rest fit the cache's size."""
        found = []
        for path in self.folder.glob("[0-9a-f]*"):
            with suppress(OSError):
                found.append((path.name in keep, path.stat().st_mtime, path.stat().st_size, path))
        total = 0
        for kept, _, size, path in sorted(found, reverse=True):
            total += size
            if total > self._max_bytes and not kept:
                path.unlink(missing_ok=True)
