"""Moves a job's files between its folder and the store."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from packhouse_shared.errors import CancelledError, RefusedError
from packhouse_shared.hashing import hash_file
from packhouse_shared.records import blobs
from packhouse_shared.records.database import Database
from packhouse_shared.rest import MAX_FILES
from packhouse_shared.store import Key, Store
from packhouse_shared.store.base import CHUNK_BYTES
from packhouse_workers.queue.lease import Lease

_MAX_PATH_BYTES = 1024


class Transfer:
    def __init__(self, database: Database, store: Store, project: str, lease: Lease) -> None:
        self._database, self._store, self._project, self._lease = database, store, project, lease

    def fetch(self, listing: blobs.Files, folder: Path) -> Path:
        folder.mkdir()
        for name, sha256 in listing.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._lease.persist(partial(self._get, Key(self._project, sha256), folder / name))
        return folder

    def keep(self, folder: Path) -> dict[str, str]:
        files = [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink()]
        if len(files) > 2 * MAX_FILES:
            raise RefusedError(f"The job made {len(files):,} files; the limit is {2 * MAX_FILES:,}")
        listing = {}
        for file in files:
            name = file.relative_to(folder).as_posix()
            if not name.isprintable() or len(name.encode()) > _MAX_PATH_BYTES:
                raise RefusedError(f"The job made a file whose name can't be stored: {name[:100]!r}")
            listing[name] = hash_file(file)
            self._lease.persist(partial(self._put, Key(self._project, listing[name]), file))
        return listing

    def _get(self, key: Key, file: Path) -> None:
        with file.open("wb") as output:
            output.writelines(self._until_cancelled(blobs.read(self._database, self._store, key)))

    def _put(self, key: Key, file: Path) -> None:
        with self._database.write() as connection:
            if blobs.announce(connection, key):
                return
        with file.open("rb") as content:
            size = self._store.write(
                key, self._until_cancelled(iter(partial(content.read, CHUNK_BYTES), b""))
            )
        with self._database.write() as connection:
            blobs.confirm(connection, key, size)

    def _until_cancelled(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._lease.cancel.is_set():
                raise CancelledError("the work was stopped")
            yield chunk
