"""Removes old builds, and the files that nothing refers to, while the service runs."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Table, and_, delete, exists, select, true, update

from packhouse_shared.records import trials
from packhouse_shared.records.database import NOW, Database, allow_pauses
from packhouse_shared.records.tables import blobs, builds, metadata
from packhouse_shared.store import Key, Store

_BATCH = 200


@dataclass
class Collected:
    builds: int = 0
    files: int = 0
    size_bytes: int = 0


def _unreferenced(table: Table) -> ColumnElement[bool]:
    """Any foreign key that does not cascade keeps its row, so new tables need no code here."""
    keys = [key for other in metadata.sorted_tables for key in other.foreign_key_constraints]
    keeping = [key for key in keys if key.referred_table is table and not key.ondelete]
    return and_(true(), *(~exists().where(*(e.parent == e.column for e in key.elements)) for key in keeping))


def collect(
    database: Database, store: Store, retention_days: float | None, grace_seconds: float
) -> Collected:
    collected = Collected()
    with database.write() as connection:
        trials.forget_old(connection)
    if retention_days is not None:
        collected.builds = _remove_builds(database, retention_days)
    garbage = (blobs.c.touched_at < NOW - grace_seconds) & _unreferenced(blobs)
    with database.read() as connection:
        candidates = connection.execute(select(blobs).where(garbage)).all()
    for row in candidates:
        if _remove_blob(database, store, Key(row.project, row.sha256), garbage):
            collected.files += 1
            collected.size_bytes += row.size
    store.drop_unfinished(grace_seconds)
    return collected


def _remove_builds(database: Database, days: float) -> int:
    with database.read() as connection:
        cutoff = connection.scalar(select(NOW - days * 86400))
    old = select(builds.c.id).where(builds.c.finished_at < cutoff, _unreferenced(builds)).limit(_BATCH)
    removed = 0
    while True:
        with database.write() as connection:
            ids = connection.scalars(old.with_for_update(skip_locked=True)).all()
            removed += connection.execute(
                delete(builds).where(builds.c.id.in_(ids), _unreferenced(builds))
            ).rowcount
        if len(ids) < _BATCH:
            return removed


def _remove_blob(database: Database, store: Store, key: Key, garbage: ColumnElement[bool]) -> bool:
    this = (blobs.c.project == key.project) & (blobs.c.sha256 == key.sha256)
    # First say that it is gone, so that a crash can't leave a row that promises a missing object.
    with database.write() as connection:
        # The lock waits for any build that is taking the blob, and the next statement then sees that build.
        connection.execute(select(blobs.c.size).where(this).with_for_update())
        if not connection.execute(update(blobs).where(this, garbage).values(stored=False)).rowcount:
            return False
    # The row stays locked while the object goes, so a new upload of the same content comes after.
    with database.write() as connection:
        allow_pauses(connection)
        if not connection.execute(delete(blobs).where(this, garbage, ~blobs.c.stored)).rowcount:
            return False
        store.delete(key)
    return True
