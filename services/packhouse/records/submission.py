"""Turns submissions into queued builds. Several take no more statements than one."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Insert, bindparam, select, update

from packhouse.release.rest import submission_hash
from packhouse_shared import rest
from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.records import blobs, builds, queue, tables
from packhouse_shared.records.database import NOW, upsert
from packhouse_shared.records.ids import new_id
from packhouse_shared.records.tables import jobs, requests

_EARLIER = select(requests).where(
    requests.c.project.in_(bindparam("owners", expanding=True)),
    requests.c.key.in_(bindparam("keys", expanding=True)),
)


class Request:
    def __init__(
        self,
        project: str,
        config: BuildConfig,
        files: blobs.Files,
        priority: rest.Priority,
        idempotency_key: str | None = None,
        text: str | None = None,
    ) -> None:
        self.project, self.config, self.files, self.priority = project, config, files, priority
        self.key, self.text = idempotency_key, text
        self.data = config.to_json()
        self.fingerprint = submission_hash(self.data, files)
        self.identity = (project, self.fingerprint)


@dataclass(frozen=True)
class Submitted:
    build: rest.Build
    new: bool


def submit(connection: Connection, batch: Sequence[Request]) -> list[Submitted]:
    """An identical build that has not ended is shared, and takes the higher of the two priorities."""
    replayed = _replay(connection, batch)
    fresh = [request for request in batch if request not in replayed]
    _hold_files(connection, fresh)
    made = _create_or_share(connection, fresh)
    _remember(connection, {request: each.build for request, each in made.items() if request.key})
    return [made.get(request) or Submitted(replayed[request], new=False) for request in batch]


def _replay(connection: Connection, batch: Sequence[Request]) -> dict[Request, rest.Build]:
    keyed = [request for request in batch if request.key]
    if not keyed:
        return {}
    wanted = {"owners": [each.project for each in keyed], "keys": [each.key for each in keyed]}
    rows = {(row.project, row.key): row for row in connection.execute(_EARLIER, wanted)}
    found = {}
    for request in keyed:
        if row := rows.get((request.project, request.key)):
            if row.fingerprint != request.fingerprint:
                raise InputError("this Idempotency-Key was used for a different submission")
            if build := builds.find(connection, request.project, row.build_id):
                found[request] = build
    return found


def _hold_files(connection: Connection, batch: Sequence[Request]) -> None:
    for request in batch:
        if missing := blobs.hold(connection, request.project, request.files.values()):
            name = min(name for name, sha256 in request.files.items() if sha256 in missing)
            raise InputError(
                f"files: {name!r} has not been uploaded; PUT it to /v1/blobs/{request.files[name]}"
            )


@functools.cache
def _new_or_shared(new: Any) -> Insert:
    # Updating the row that is already there locks it, so it can't end before this transaction does.
    statement: Insert = (
        new.values(status="queued", created_at=NOW)
        .on_conflict_do_update(index_elements=["project", "active_key"], set_={"name": tables.builds.c.name})
        .returning(*builds.DETAIL, tables.builds.c.active_key)
    )
    return statement


def _new_row(request: Request) -> dict[str, Any]:
    return {
        "id": new_id(),
        "project": request.project,
        "name": request.config.name,
        "version": request.config.version,
        "priority": request.priority.value,
        "active_key": request.fingerprint,
        "config": request.data,
        "config_text": request.text,
    }


def _create_or_share(connection: Connection, batch: Sequence[Request]) -> dict[Request, Submitted]:
    if not batch:
        return {}
    first = {request.identity: request for request in reversed(batch)}
    offered = {request.identity: _new_row(request) for request in batch if first[request.identity] is request}
    # In one order everywhere, so that two batches can't deadlock.
    rows = connection.execute(
        _new_or_shared(upsert(connection, tables.builds)), [offered[i] for i in sorted(offered)]
    )
    found = {(row.project, row.active_key): row for row in rows}
    created = {first[identity]: row for identity, row in found.items() if row.id == offered[identity]["id"]}
    for request, row in created.items():
        blobs.attach(connection, row.project, row.id, blobs.SUBMITTED, request.files)
    queue.enqueue(connection, [(row, request.config, blobs.CAPTURE) for request, row in created.items()])

    shared = {identity: builds.as_build(row) for identity, row in found.items()}
    for request in batch:
        build, tier = shared[request.identity], queue.tier(request.priority)
        if tier < queue.tier(build.priority):
            build.priority = request.priority
            connection.execute(
                update(tables.builds).filter_by(id=build.id).values(priority=build.priority.value)
            )
            connection.execute(update(jobs).filter_by(build_id=build.id).values(tier=tier))
    return {request: Submitted(shared[request.identity], request in created) for request in batch}


@functools.cache
def _remembering(new: Any) -> Insert:
    statement: Insert = new.on_conflict_do_nothing().returning(requests.c.key)
    return statement


def _remember(connection: Connection, made: dict[Request, rest.Build]) -> None:
    rows = [
        {"project": each.project, "key": each.key, "fingerprint": each.fingerprint, "build_id": build.id}
        for each, build in sorted(made.items(), key=lambda pair: (pair[0].project, pair[0].key))
    ]
    if rows and len(connection.execute(_remembering(upsert(connection, requests)), rows).all()) < len(rows):
        winners = _replay(connection, list(made))
        if any(each not in winners or winners[each].id != build.id for each, build in made.items()):
            raise MachineError("another request with this Idempotency-Key came at the same moment; try again")
