"""Release checks, from request to verdict, and the triggers that start them."""

import secrets
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from sqlalchemy import Connection, delete, func, insert, select, update

from packhouse.records.registry import StoredModel
from packhouse.release import rest
from packhouse.release.pinned import Lock
from packhouse.release.verdict import Verdict
from packhouse_shared.errors import InputError
from packhouse_shared.records import blobs, outbox, paging
from packhouse_shared.records.database import NOW, Record, upsert
from packhouse_shared.records.ids import keyed_id, new_id
from packhouse_shared.records.tables import (
    apps,
    builds,
    model_versions,
    release_builds,
    releases,
    signing_keys,
    triggers,
)
from packhouse_shared.rest import Page

MAX_TRIGGERS = 100
# After this long, whoever was judging a release is taken to be lost.
_LEASE_SECONDS = 10
_MOST_BUILDS_COMPARED = 20


def build_ids(connection: Connection, project: str, request: rest.ReleaseRequest) -> list[str]:
    """The build behind each model. They are kept from collection until the transaction ends."""
    ids = [model.build_id or _registered_build(connection, project, model) for model in request.models]
    query = select(builds.c.id, builds.c.name).where(builds.c.project == project, builds.c.id.in_(ids))
    names = {row.id: row.name for row in connection.execute(query.with_for_update(read=True, key_share=True))}
    seen = set()
    for index, build_id in enumerate(ids):
        if build_id not in names:
            raise InputError(f"models[{index}]: this project has no such build")
        if names[build_id] in seen:
            raise InputError(f"models[{index}]: the model {names[build_id]!r} is listed twice")
        seen.add(names[build_id])
    return ids


def _registered_build(connection: Connection, project: str, model: rest.RequestedModel) -> str:
    name = model.name or ""
    version = model.version or next(
        iter(StoredModel(connection, project, name).stack(model.channel or "")), ""
    )
    query = select(model_versions.c.build_id).filter_by(project=project, name=name, version=version)
    build_id: str | None = connection.scalar(query)
    if build_id is None:
        wanted = (
            f"version {model.version!r}" if model.version else f"version on the channel {model.channel!r}"
        )
        raise InputError(f"the registry has no {wanted} of the model {name!r}")
    return build_id


def _require_spelling(connection: Connection, project: str, app: str) -> None:
    """Under another spelling, an app would pass for a new one that has no shipped builds to break."""
    names = connection.scalars(select(apps.c.name).filter_by(project=project)).all()
    alike = [
        name for name in names if normalize("NFKC", name).casefold() == normalize("NFKC", app).casefold()
    ]
    if alike and app not in alike:
        raise InputError(f"app: the server spells {app!r} as {alike[0]!r}")


def create(
    connection: Connection, project: str, request: rest.ReleaseRequest, by: str, idempotency_key: str | None
) -> tuple[str, bool]:
    """The release's id, and whether it is new. A new one is leased to the caller."""
    names = [build.build for build in request.candidate]
    if request.publish and len(set(names)) < len(names):
        raise InputError("to publish, give each candidate a name of its own, such as 4.3-ios and 4.3-android")
    _require_spelling(connection, project, request.app)
    ids, text = build_ids(connection, project, request), request.model_dump_json()
    new = upsert(connection, releases).values(
        id=new_id(),
        project=project,
        app=request.app,
        channel=request.channel,
        status="waiting",
        published=False,
        request=text,
        build_ids=ids,
        idempotency_key=idempotency_key,
        created_by=by,
        created_at=NOW,
        due_at=NOW + _LEASE_SECONDS,
    )
    if release_id := connection.scalar(new.on_conflict_do_nothing().returning(releases.c.id)):
        connection.execute(
            insert(release_builds), [{"release_id": release_id, "build_id": each} for each in ids]
        )
        return release_id, True
    first = connection.execute(
        select(releases).filter_by(project=project, idempotency_key=idempotency_key)
    ).one()
    if first.request != text:
        raise InputError("this Idempotency-Key was used for a different release")
    return first.id, False


def row_of(connection: Connection, release_id: str) -> Record:
    return connection.execute(select(releases, NOW.label("now")).where(releases.c.id == release_id)).one()


def find(connection: Connection, project: str, release_id: str) -> rest.Release | None:
    row = connection.execute(select(releases).filter_by(project=project, id=release_id)).first()
    if row is None:
        return None
    verdict = row.verdict and Verdict.model_validate_json(row.verdict)
    provenance = row.provenance and rest.Envelope.model_validate_json(row.provenance)
    return rest.Release.model_validate({**row._mapping, "verdict": verdict, "provenance": provenance})


def page(
    connection: Connection, project: str, limit: int, cursor: str | None, app: str | None = None
) -> Page[rest.ReleaseSummary]:
    """Newest first."""
    columns = [releases.c[name] for name in rest.ReleaseSummary.model_fields]
    query = select(*columns).filter_by(project=project, **({"app": app} if app else {}))
    return paging.page(connection, query, releases.c.id, limit, cursor, rest.ReleaseSummary.model_validate)


def last_published(connection: Connection, project: str, app: str, channel: str) -> Lock | None:
    query = select(releases.c.lock).filter_by(project=project, app=app, channel=channel, published=True)
    text = connection.scalar(query.order_by(releases.c.finished_at.desc()).limit(1))
    return Lock.model_validate_json(text) if text else None


def due(connection: Connection) -> Sequence[str]:
    return connection.scalars(
        select(releases.c.id).where(releases.c.due_at <= NOW).order_by(releases.c.due_at)
    ).all()


def lease(connection: Connection, release_id: str) -> bool:
    taking = update(releases).where(releases.c.id == release_id, releases.c.due_at <= NOW)
    return bool(connection.execute(taking.values(due_at=NOW + _LEASE_SECONDS)).rowcount)


def postpone(connection: Connection, release_id: str, waiting: str, seconds: float) -> None:
    undecided = update(releases).filter_by(id=release_id, status="waiting")
    connection.execute(undecided.values(waiting=waiting, due_at=NOW + seconds))


def end(connection: Connection, release_id: str, status: str, **values: Any) -> bool:
    """False if it had ended already."""
    undecided = update(releases).filter_by(id=release_id, status="waiting")
    ending = undecided.values(status=status, waiting=None, due_at=None, finished_at=NOW, **values)
    ended = bool(connection.execute(ending).rowcount)
    if ended and status != "passed":
        connection.execute(delete(release_builds).filter_by(release_id=release_id))
    return ended


def reusable_build(connection: Connection, project: str, submitted: rest.Submitted) -> str | None:
    """A build that succeeded on the same config and files: the registry's, or else the newest.

    Never for a `python` source: only running it tells which model it gives.
    """
    named = {"project": project, "name": submitted.name, "version": submitted.version}
    registered = select(model_versions.c.build_id).filter_by(**named).scalar_subquery()
    is_registered = builds.c.id == func.coalesce(registered, "")
    query = select(builds.c.id, builds.c.config).filter_by(status="succeeded", **named)
    query = query.where(is_registered) if submitted.floating else query
    query = query.order_by(is_registered.desc(), builds.c.id.desc()).limit(_MOST_BUILDS_COMPARED)
    for row in connection.execute(query).all():
        if row.config["source"].get("python"):
            continue
        files = blobs.attached(connection, row.id, blobs.SUBMITTED)
        if rest.submission_hash(row.config, files) == submitted.sha256 and blobs.intact(connection, row.id):
            return str(row.id)
    return None


def first_alike(connection: Connection, build_id: str) -> str:
    """The oldest build with the same manifest that is kept for good. A rerun then changes no lock."""
    own = connection.execute(select(builds).filter_by(id=build_id)).one()
    passed = select(release_builds.c.build_id).join(releases).where(releases.c.status == "passed")
    kept = builds.c.id.in_(passed) | builds.c.id.in_(select(model_versions.c.build_id))
    query = select(builds.c.id, builds.c.manifest).filter_by(
        project=own.project, name=own.name, version=own.version
    )
    rows = connection.execute(query.where(kept).order_by(builds.c.id.desc()).limit(_MOST_BUILDS_COMPARED))
    return str(min((row.id for row in rows if row.manifest == own.manifest), default=build_id))


def signing_seed(connection: Connection) -> bytes:
    """Made on first use, and shared by every process of a fleet."""
    query = select(signing_keys.c.seed).filter_by(purpose="release")
    if connection.scalar(query) is None:
        new = upsert(connection, signing_keys).values(purpose="release", seed=secrets.token_hex(32))
        connection.execute(new.on_conflict_do_nothing())
    return bytes.fromhex(connection.execute(query).scalar_one())


def create_trigger(
    connection: Connection, project: str, request: rest.ReleaseRequest, idempotency_key: str | None
) -> Record:
    trigger_id, text = keyed_id(project, idempotency_key), request.model_dump_json()
    others = select(func.count()).where(triggers.c.project == project, triggers.c.id != trigger_id)
    if (connection.scalar(others) or 0) >= MAX_TRIGGERS:
        raise InputError(f"a project can have at most {MAX_TRIGGERS} triggers")
    new = upsert(connection, triggers).values(
        id=trigger_id,
        project=project,
        app=request.app,
        request=text,
        secret=outbox.new_secret(),
        created_at=NOW,
    )
    connection.execute(new.on_conflict_do_nothing())
    row = connection.execute(select(triggers).filter_by(id=trigger_id)).one()
    if row.request != text:
        raise InputError("this Idempotency-Key was used for a different trigger")
    return row


def find_triggers(connection: Connection, **match: str) -> Sequence[Record]:
    return connection.execute(select(triggers).filter_by(**match).order_by(triggers.c.created_at)).all()


def remove_trigger(connection: Connection, project: str, trigger_id: str) -> bool:
    return bool(connection.execute(delete(triggers).filter_by(project=project, id=trigger_id)).rowcount)
