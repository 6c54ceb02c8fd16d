"""The machines that have attached to run benchmarks."""

import secrets
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from packhouse_shared.bench.rest import Introduction, Runner
from packhouse_shared.errors import InputError
from packhouse_shared.records.access import Caller
from packhouse_shared.records.database import NOW
from packhouse_shared.records.tables import runners

MAX_RUNNERS = 500
_FORGET_SECONDS = 7 * 24 * 3600
_HEARTBEATS_IN_A_LEASE = 4


def _as_runner(row: Row[Any], lease_seconds: float) -> Runner:
    return Runner(
        **row.introduction,
        id=row.id,
        online=row.seen_at > row.now - lease_seconds,
        attached_at=row.attached_at,
        seen_at=row.seen_at,
        heartbeat_seconds=lease_seconds / _HEARTBEATS_IN_A_LEASE,
    )


def attach(
    connection: Connection, caller: Caller, introduction: Introduction, lease_seconds: float
) -> Runner:
    known = listed(connection, caller.project, lease_seconds)
    if sum(each.online for each in known) >= MAX_RUNNERS:
        raise InputError(f"this project is at its limit of {MAX_RUNNERS} runners")
    lost = [each for each in known if not each.online]
    replaced = [
        each.id for place, each in enumerate(lost) if each.name == introduction.name or place >= MAX_RUNNERS
    ]
    connection.execute(
        delete(runners).where(runners.c.id.in_(replaced) | (runners.c.seen_at < NOW - _FORGET_SECONDS))
    )
    new = insert(runners).values(
        id=secrets.token_hex(12),
        project=caller.project,
        token=caller.id,
        introduction=introduction.model_dump(mode="json"),
        attached_at=NOW,
        seen_at=NOW,
    )
    return _as_runner(connection.execute(new.returning(runners, NOW.label("now"))).one(), lease_seconds)


def touch(connection: Connection, caller: Caller, runner_id: str, lease_seconds: float) -> Runner | None:
    """Renews the lease on all that the runner holds."""
    seen = (
        update(runners).filter_by(id=runner_id, project=caller.project, token=caller.id).values(seen_at=NOW)
    )
    row = connection.execute(seen.returning(runners, NOW.label("now"))).first()
    return _as_runner(row, lease_seconds) if row else None


def detach(connection: Connection, runner: Runner) -> None:
    connection.execute(delete(runners).filter_by(id=runner.id))


def listed(connection: Connection, project: str, lease_seconds: float) -> list[Runner]:
    """The most lately seen first."""
    query = (
        select(runners, NOW.label("now"))
        .where(runners.c.project == project)
        .order_by(runners.c.seen_at.desc())
    )
    return [_as_runner(row, lease_seconds) for row in connection.execute(query)]
