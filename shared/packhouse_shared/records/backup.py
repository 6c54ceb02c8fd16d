"""Backups that restore into either mode, and into any later release.

backup.json             the format, the tables' revision, and the records' file with its hash
records-HASH.jsonl      one row a line, as [table, {column: value}]
blobs/                  the files, laid out like the embedded store
"""

import json
import os
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import JSON, Connection, MetaData, Table, func, insert, inspect, select

from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.hashing import hash_file
from packhouse_shared.records import schema
from packhouse_shared.records.database import Database, is_postgres
from packhouse_shared.store import DamagedError, FolderStore, Key, Store

_INDEX = "backup.json"
_PARTIAL = "records.partial"
_BATCH = 1000


class _Index(BaseModel):
    schema_version: Literal[1] = 1
    revision: str
    records_sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def records_file(self) -> str:
        return f"records-{self.records_sha256[:16]}.jsonl"


@dataclass
class Copied:
    builds: int = 0
    files: int = 0


def _tables(connection: Connection) -> list[Table]:
    """The tables as the database has them, which may be those of an earlier release."""
    found = MetaData()
    found.reflect(connection)
    for table in found.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=True)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def back_up(database: Database, store: Store, folder: Path) -> Copied:
    """Into an earlier backup, this copies only new files, and replaces it only once complete."""
    if folder.exists() and not (folder.is_dir() and (_is_backup(folder) or not any(folder.iterdir()))):
        raise InputError(f"{folder} is neither empty nor an earlier backup")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    keys: list[Key] = []
    builds = 0
    with database.snapshot() as connection, (folder / _PARTIAL).open("w") as file:
        revision = schema.revision(connection)
        if revision is None:
            raise InputError("the database has no tables to back up")
        for table in _tables(connection):
            for row in connection.execute(select(table).order_by(*table.primary_key)).mappings():
                file.write(json.dumps([table.name, dict(row)]) + "\n")
                builds += table.name == "builds"
                if table.name == "blobs" and row["stored"]:
                    keys.append(Key(row["project"], row["sha256"]))
        file.flush()
        os.fsync(file.fileno())

    copy = FolderStore(folder / "blobs")
    for key in keys:
        if not copy.has(key):
            try:
                copy.write(key, store.read(key))
            except DamagedError as error:
                raise MachineError(
                    f"{key}: {error}; if `packhouse gc` ran meanwhile, back up again"
                ) from error

    index = _Index(revision=revision, records_sha256=hash_file(folder / _PARTIAL))
    (folder / _PARTIAL).replace(folder / index.records_file)
    (folder / _PARTIAL).write_text(index.model_dump_json(indent=2) + "\n")
    (folder / _PARTIAL).replace(folder / _INDEX)
    kept = {folder / index.records_file, *(folder / "blobs" / str(key) for key in keys)}
    for path in {*folder.glob("records-*.jsonl"), *folder.glob("blobs/*/??/*")} - kept:
        path.unlink()
    return Copied(builds, len(keys))


def _is_backup(folder: Path) -> bool:
    return (folder / _PARTIAL).exists() or any(folder.glob("records-*.jsonl"))


def _read_index(folder: Path) -> _Index:
    try:
        index = _Index.model_validate_json((folder / _INDEX).read_bytes())
        intact = hash_file(folder / index.records_file) == index.records_sha256
    except (OSError, ValidationError):
        raise InputError(f"{folder} is not a complete backup that this release can read") from None
    if not intact:
        raise InputError(f"{folder / index.records_file} is damaged")
    return index


def restore(database: Database, store: Store, folder: Path) -> Copied:
    """One transaction: if anything fails, the database is left as it was."""
    index = _read_index(folder)
    source = FolderStore(folder / "blobs")
    copied = Copied()
    with database.write() as connection, (folder / index.records_file).open() as file:
        _clear(connection)
        schema.upgrade(connection, index.revision)
        tables = {table.name: table for table in _tables(connection)}
        for name, group in groupby(map(json.loads, file), key=itemgetter(0)):
            while rows := [row for _, row in islice(group, _BATCH)]:
                connection.execute(insert(tables[name]), rows)
                copied.builds += len(rows) if name == "builds" else 0
        _advance_sequences(connection, list(tables.values()))
        stored = select(tables["blobs"].c.project, tables["blobs"].c.sha256).filter_by(stored=True)
        for key in [Key(*row) for row in connection.execute(stored)]:
            if not source.has(key):
                raise InputError(f"{folder / 'blobs' / str(key)} is missing from the backup")
            try:
                store.write(key, source.read(key))
            except DamagedError:
                raise InputError(f"{folder / 'blobs' / str(key)} is damaged") from None
            copied.files += 1
        schema.upgrade(connection)
    return copied


def _clear(connection: Connection) -> None:
    """Drops the empty tables that `migrate` or a first start made, as the backup's may be older."""
    tables = _tables(connection)
    for table in tables:
        if table.name != "projects" and connection.execute(select(table).limit(1)).first():
            raise InputError(f"the database already holds {table.name}; restore only into an empty one")
    if not inspect(connection).has_table("alembic_version"):
        return
    for table in reversed(tables):
        table.drop(connection)
    connection.exec_driver_sql("DROP TABLE alembic_version")


def _advance_sequences(connection: Connection, tables: list[Table]) -> None:
    for table in tables:
        if is_postgres(connection) and (column := table.autoincrement_column) is not None:
            connection.execute(
                select(func.setval(func.pg_get_serial_sequence(table.name, column.name), func.max(column)))
            )
