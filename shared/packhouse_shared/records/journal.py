"""A build's events and log lines, in the order that they were committed."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection, bindparam, func, insert, select

from packhouse_shared.events import Event
from packhouse_shared.records.tables import entries

Kind = Literal["event", "log"]

PAGE = 1000

_OF_BUILD = (entries.c.build_id == bindparam("build")) & (entries.c.kind == bindparam("kind"))
_LAST = select(func.max(entries.c.number)).where(_OF_BUILD)
_AFTER = (
    select(entries.c.number, entries.c.text)
    .where(_OF_BUILD, entries.c.number > bindparam("after"))
    .order_by(entries.c.number)
    .limit(PAGE)
)
_ADD = insert(entries)


def count(connection: Connection, build_id: str, kind: Kind) -> int:
    return connection.scalar(_LAST, {"build": build_id, "kind": kind}) or 0


def append(connection: Connection, build_id: str, kind: Kind, texts: Sequence[str]) -> None:
    """The build must be locked."""
    if not texts:
        return
    numbered = enumerate(texts, count(connection, build_id, kind) + 1)
    connection.execute(
        _ADD, [{"build_id": build_id, "kind": kind, "number": n, "text": t} for n, t in numbered]
    )


def add_events(connection: Connection, build_id: str, events: Sequence[Event]) -> None:
    append(connection, build_id, "event", [event.model_dump_json() for event in events])


def read(connection: Connection, build_id: str, kind: Kind, after: int) -> list[tuple[int, str]]:
    rows = connection.execute(_AFTER, {"build": build_id, "kind": kind, "after": after})
    return [(row.number, row.text) for row in rows]
