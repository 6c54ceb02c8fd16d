"""A backup on disk.

backup.json             the backup's id, the tables' revision, and the hash of the records' file
records-HASH.jsonl      one row a line, as [table, {column: value}]
blobs/                  the files, laid out like the embedded store
"""

import fcntl
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.hashing import hash_file
from packhouse_shared.store import FolderStore, Key

TableRow = tuple[str, dict[str, Any]]

_INDEX = "backup.json"
_PARTIAL = "records.partial"
_RECORDS = f"records-{'[0-9a-f]' * 16}.jsonl"
_BLOBS = f"blobs/*/??/{'[0-9a-f]' * 64}"
# A fresh volume or a file browser puts these in an empty folder.
_LITTER = {"lost+found", ".DS_Store"}


class Index(BaseModel):
    schema_version: Literal[1] = 1
    # The first release wrote none.
    id: str | None = None
    revision: str
    records_sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def records_file(self) -> str:
        return f"records-{self.records_sha256[:16]}.jsonl"


class BackupFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = FolderStore(path / "blobs")

    def index(self) -> Index | None:
        try:
            return Index.model_validate_json((self.path / _INDEX).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def checked_index(self) -> Index:
        index = self.index()
        if index is None or not (self.path / index.records_file).exists():
            raise InputError(f"{self.path} is not a complete backup that this release can read")
        if hash_file(self.path / index.records_file) != index.records_sha256:
            raise InputError(f"{self.path / index.records_file} is damaged")
        return index

    def rows(self, index: Index) -> Iterator[TableRow]:
        with (self.path / index.records_file).open("rb") as file:
            yield from map(json.loads, file)

    def legible_rows(self) -> Iterator[TableRow]:
        """Whatever can still be read of any records here."""
        for path in self.path.glob(_RECORDS):
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):
                        table, row = json.loads(line)
                        yield table, dict(row)

    def holds_files(self) -> bool:
        """Those of a first backup that never ended don't count: nothing can restore them."""
        ended = (self.path / _INDEX).exists() or any(self.path.glob(_RECORDS))
        return ended and any(self.path.glob(_BLOBS))

    @contextmanager
    def locked(self, mode: int) -> Iterator[int]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MachineError(f"another backup or restore is using {self.path}") from None
            yield descriptor
        finally:
            os.close(descriptor)

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        ours = self.index() or (self.path / _PARTIAL).exists() or any(self.path.glob(_RECORDS))
        if not ours and {entry.name for entry in self.path.iterdir()} - _LITTER:
            raise InputError(f"{self.path} is neither empty nor an earlier backup")

    def stage(self, rows: Iterable[TableRow]) -> None:
        self.store.drop_unfinished(0)
        self._write_partial(json.dumps(row) + "\n" for row in rows)

    def commit(self, backup_id: str, revision: str, keys: Collection[Key], descriptor: int) -> None:
        """Until the index is renamed into place, the folder holds the earlier backup, whole."""
        index = Index(id=backup_id, revision=revision, records_sha256=hash_file(self.path / _PARTIAL))
        (self.path / _PARTIAL).replace(self.path / index.records_file)
        os.fsync(descriptor)
        self._write_partial([index.model_dump_json(indent=2), "\n"])
        (self.path / _PARTIAL).replace(self.path / _INDEX)
        os.fsync(descriptor)
        kept = {self.path / index.records_file, *(self.path / "blobs" / str(key) for key in keys)}
        for path in {*self.path.glob(_RECORDS), *self.path.glob(_BLOBS)} - kept:
            path.unlink()

    def _write_partial(self, lines: Iterable[str]) -> None:
        # The records hold the signing key, and the folder may be open to everyone.
        partial = self.path / _PARTIAL
        partial.touch(0o600)
        partial.chmod(0o600)
        try:
            with partial.open("w") as file:
                file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            os.truncate(partial, 0)
            raise MachineError(f"can't write to {self.path}: {error.strerror}") from None
