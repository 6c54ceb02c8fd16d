"""A store in a local folder."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packhouse_shared.errors import MachineError
from packhouse_shared.store.base import CHUNK_BYTES, DamagedError, Key, Store, Upload


@contextmanager
def _disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"the file store failed: {folder}: {error.strerror}") from error


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = root
        # No project's name starts with a dot.
        self._incoming = root / ".incoming"

    def upload(self, key: Key) -> Upload:
        self.check()
        with _disk(self._root):
            return _FileUpload(key, self._incoming, self._root / str(key))

    def has(self, key: Key) -> bool:
        return (self._root / str(key)).is_file()

    def delete(self, key: Key) -> None:
        with _disk(self._root):
            (self._root / str(key)).unlink(missing_ok=True)

    def drop_unfinished(self, older_than_seconds: float) -> None:
        for file in self._incoming.glob("*"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime <= time.time() - older_than_seconds:
                    file.unlink()

    def check(self) -> None:
        with _disk(self._root):
            self._incoming.mkdir(parents=True, exist_ok=True)

    def _read(self, key: Key) -> Iterator[bytes]:
        if not self.has(key):
            raise DamagedError(f"the stored file {key.sha256} is missing")
        with _disk(self._root), (self._root / str(key)).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


class _FileUpload(Upload):
    def __init__(self, key: Key, incoming: Path, destination: Path) -> None:
        super().__init__(key)
        descriptor, name = tempfile.mkstemp(dir=incoming)
        self._file = os.fdopen(descriptor, "wb")
        self._temporary = Path(name)
        self._destination = destination

    def _write(self, chunk: bytes) -> None:
        with _disk(self._destination.parent):
            self._file.write(chunk)

    def _commit(self) -> None:
        # The records will say that this file exists, so it must outlast a power cut.
        with _disk(self._destination.parent):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._destination.parent.mkdir(parents=True, exist_ok=True)
            self._temporary.replace(self._destination)
            folder = os.open(self._destination.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._temporary.unlink(missing_ok=True)
