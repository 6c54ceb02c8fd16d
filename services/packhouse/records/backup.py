"""Backups that restore into either mode, and into any later release."""

import fcntl
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from sqlalchemy import JSON, Connection, MetaData, Table, func, insert, inspect, select, update

from packhouse.records.backup_folder import BackupFolder, TableRow
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.records import schema
from packhouse_shared.records.blobs import read as read_blob
from packhouse_shared.records.database import Database, is_postgres
from packhouse_shared.records.ids import new_id
from packhouse_shared.records.tables import backups, blobs, builds, files
from packhouse_shared.store import DamagedError, Key, Store

_BATCH = 1000
# A service has rows in these before anyone has used it.
_BOOKKEEPING = ("projects", "backups")


@dataclass
class Copied:
    builds: int
    files: int = 0
    # Copies in the earlier backup that were damaged.
    mended: int = 0
    # A line for each file of which no whole copy was found.
    lost: list[str] = field(default_factory=list)


def _tables(connection: Connection) -> list[Table]:
    """The tables as the database has them, which may be those of an earlier release."""
    found = MetaData()
    found.reflect(connection)
    for table in found.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=True)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _rows(connection: Connection) -> Iterator[TableRow]:
    for table in _tables(connection):
        for row in connection.execute(select(table).order_by(*table.primary_key)).mappings():
            yield table.name, dict(row)


def _count_builds(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(builds)) or 0


def _blobs(connection: Connection) -> dict[Key, bool]:
    """Every blob that is stored or that a build uses, and whether it is stored."""
    used = select(files).where(files.c.project == blobs.c.project, files.c.sha256 == blobs.c.sha256).exists()
    found = connection.execute(select(blobs).where(blobs.c.stored | used).order_by(*blobs.primary_key))
    return {Key(row.project, row.sha256): row.stored for row in found}


def _describe(connection: Connection, key: Key) -> str:
    uses = select(files.c.path, builds.c.id, builds.c.name, builds.c.version).join(builds)
    use = connection.execute(
        uses.where(files.c.project == key.project, files.c.sha256 == key.sha256).order_by(builds.c.id.desc())
    ).first()
    return f"{key} ({f'{use.path} of {use.name} {use.version}, build {use.id}' if use else 'in no build'})"


def back_up(database: Database, store: Store, path: Path) -> Copied:
    """Into an earlier backup, this copies only new and damaged files, and replaces it only once complete."""
    folder, backup_id = BackupFolder(path), new_id()
    folder.create()
    with folder.locked(fcntl.LOCK_EX) as descriptor:
        _require_own(database, folder)
        with database.write() as connection:
            connection.execute(insert(backups).values(id=backup_id))
        with database.snapshot() as connection:
            revision = schema.revision(connection)
            assert revision
            folder.stage(_rows(connection))
            copied, wanted = Copied(_count_builds(connection)), _blobs(connection)
        for key, stored in wanted.items():
            # A good copy is kept even of a file that the service has lost.
            if not _is_whole(folder.store, key):
                was_there = folder.store.has(key)
                if not (stored and _copy(read_blob(database, store, key), folder.store, key)):
                    with database.read() as connection:
                        copied.lost.append(_describe(connection, key))
                    continue
                copied.mended += was_there
            copied.files += 1
        folder.commit(backup_id, revision, wanted, descriptor)
    return copied


def _is_whole(store: Store, key: Key) -> bool:
    try:
        deque(store.read(key), maxlen=0)
    except MachineError:
        return False
    return True


def _copy(chunks: Iterable[bytes], store: Store, key: Key) -> bool:
    try:
        store.write(key, chunks)
    except DamagedError:
        return False
    return True


def _require_own(database: Database, folder: BackupFolder) -> None:
    index = folder.index()
    with database.snapshot() as connection:
        if index and index.id:
            own = connection.scalar(select(backups.c.id).filter_by(id=index.id)) is not None
        elif marks := set(_marks(folder.legible_rows())):
            own = not marks.isdisjoint(_marks(_rows(connection)))
        else:
            own = not folder.holds_files()
    if not own:
        raise InputError(
            f"{folder.path} holds a backup of another service, or of a later state of this one, and is left "
            "as it is. If this service has lost its records, use `packhouse restore`; or give an empty folder"
        )


def _marks(rows: Iterable[TableRow]) -> Iterator[tuple[str, object]]:
    """Values that two services would not have in common, for a backup whose id is not known."""
    for table, row in rows:
        if mark := row.get("id") or row.get("seed") or row.get("created_at"):
            yield table, mark


def restore(database: Database, store: Store, path: Path) -> Copied:
    """One transaction: if anything fails, the database is left as it was."""
    folder = BackupFolder(path)
    index = folder.checked_index()
    with folder.locked(fcntl.LOCK_SH), database.write() as connection:
        _clear(connection)
        schema.upgrade(connection, index.revision)
        tables = {table.name: table for table in _tables(connection)}
        for name, group in groupby(folder.rows(index), key=itemgetter(0)):
            while rows := [row for _, row in islice(group, _BATCH)]:
                connection.execute(insert(tables[name]), rows)
        _advance_sequences(connection, list(tables.values()))
        schema.upgrade(connection)
        copied = Copied(_count_builds(connection))
        for key, stored in _blobs(connection).items():
            # A fleet's bucket may have outlived its database.
            whole = _copy(folder.store.read(key), store, key) or _is_whole(store, key)
            if whole != stored:
                connection.execute(update(blobs).filter_by(**key._asdict()).values(stored=whole))
            if whole:
                copied.files += 1
            else:
                copied.lost.append(_describe(connection, key))
    return copied


def _clear(connection: Connection) -> None:
    """Drops the empty tables that `migrate` or a first start made, as the backup's may be older."""
    tables = _tables(connection)
    for table in tables:
        if table.name not in _BOOKKEEPING and connection.execute(select(table).limit(1)).first():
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
