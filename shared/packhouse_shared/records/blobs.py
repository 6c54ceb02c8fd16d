"""Which contents a project has, and which builds use them.

A blob's row is written before its object and removed after it, so the rows cover everything in the store.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, Insert, bindparam, insert, select, update

from packhouse_shared.errors import MachineError
from packhouse_shared.records.database import NOW, Database, upsert
from packhouse_shared.records.tables import blobs, files
from packhouse_shared.store import DamagedError, Key, Store

SUBMITTED = -1
CAPTURE = 0

# The hash of each file, by its relative path.
Files = Mapping[str, str]

_THIS = (blobs.c.project == bindparam("owner")) & (blobs.c.sha256 == bindparam("hash"))
_SIZE = select(blobs.c.size).where(_THIS, blobs.c.stored)
_TOUCH = update(blobs).where(_THIS).values(touched_at=NOW).returning(blobs.c.size, blobs.c.stored)
_HOLD = (
    select(blobs.c.sha256)
    .where(
        blobs.c.project == bindparam("owner"),
        blobs.c.sha256.in_(bindparam("hashes", expanding=True)),
        blobs.c.stored,
    )
    .with_for_update(read=True, key_share=True)
)
_FILES = select(files.c.path, files.c.sha256).where(
    files.c.build_id == bindparam("build"), files.c.job == bindparam("job")
)
_ATTACH = insert(files)


def _this(key: Key) -> dict[str, str]:
    return {"owner": key.project, "hash": key.sha256}


def size(connection: Connection, key: Key) -> int | None:
    found: int | None = connection.scalar(_SIZE, _this(key))
    return found


def touch(connection: Connection, key: Key) -> int | None:
    """The blob's size if it is stored. It is then safe from collection for the grace period."""
    row = connection.execute(_TOUCH, _this(key)).first()
    return int(row.size) if row and row.stored else None


def announce(connection: Connection, key: Key) -> bool:
    """Comes before an upload. Says whether the blob is stored already."""
    return bool(connection.scalar(_announcing(upsert(connection, blobs)), key._asdict()))


@functools.cache
def _announcing(new: Any) -> Insert:
    statement: Insert = (
        new.values(size=0, stored=False, touched_at=NOW)
        .on_conflict_do_update(index_elements=blobs.primary_key, set_={"touched_at": NOW})
        .returning(blobs.c.stored)
    )
    return statement


def confirm(connection: Connection, key: Key, size: int) -> None:
    if not connection.execute(_TOUCH, {**_this(key), "size": size, "stored": True}).first():
        raise MachineError("the upload outlasted the grace period and was collected; send it again")


def read(database: Database, store: Store, key: Key, size: int | None = None) -> Iterator[bytes]:
    """A blob that proves lost or damaged is disowned: nothing reuses it, and it can be stored again."""
    try:
        for chunk in store.read(key):
            # A reader that was promised `size` bytes would take that many for the whole.
            if size is not None and (size := size - len(chunk)) < 0:
                raise DamagedError(f"the stored file {key.sha256} is damaged")
            yield chunk
    except DamagedError:
        with database.write() as connection:
            connection.execute(_TOUCH, {**_this(key), "stored": False}).close()
        raise


def intact(connection: Connection, build_id: str) -> bool:
    """Whether every file that the build's targets made is still stored."""
    lost = (
        select(files.c.path)
        .join(blobs)
        .where(files.c.build_id == build_id, files.c.job > CAPTURE, ~blobs.c.stored)
    )
    return connection.scalar(lost.limit(1)) is None


def hold(connection: Connection, project: str, hashes: Iterable[str]) -> set[str]:
    """Keeps these blobs from collection until the transaction ends. Gives those that are not stored."""
    wanted = set(hashes)
    if not wanted:
        return wanted
    return wanted.difference(connection.scalars(_HOLD, {"owner": project, "hashes": sorted(wanted)}))


def attach(connection: Connection, project: str, build_id: str, job: int, listing: Files) -> None:
    """The blobs must be held."""
    shared = {"build_id": build_id, "job": job, "project": project}
    if listing:
        connection.execute(_ATTACH, [shared | {"path": path, "sha256": sha} for path, sha in listing.items()])


def attached(connection: Connection, build_id: str, job: int) -> dict[str, str]:
    return {row.path: row.sha256 for row in connection.execute(_FILES, {"build": build_id, "job": job})}
