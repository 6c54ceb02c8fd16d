"""Ending and looking up builds."""

from sqlalchemy import Connection, bindparam, select, update

from packhouse_shared import rest
from packhouse_shared.errors import PackhouseError
from packhouse_shared.manifest import Manifest
from packhouse_shared.records import benchmarks, blobs, outbox, paging, tables
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.records.tables import builds, files, jobs
from packhouse_shared.records.totals import Tally

ID_PATTERN = "^[0-9a-f]{24}$"

SUMMARY = [builds.c[name] for name in rest.BuildSummary.model_fields]
DETAIL = [*SUMMARY, builds.c.error, builds.c.manifest]
_THIS = builds.c.id == bindparam("build")
_FIND = select(*DETAIL).where(_THIS, builds.c.project == bindparam("owner"))
_STATUS = select(builds.c.status).where(_THIS)
_LOCK = select(*SUMMARY, builds.c.config).where(_THIS).with_for_update(key_share=True)
_END = update(builds).where(_THIS).values(active_key=None, finished_at=NOW)


def as_build(row: Record) -> rest.Build:
    manifest = row.manifest and Manifest.model_validate_json(row.manifest)
    return rest.Build.model_validate({**row._mapping, "manifest": manifest})


def lock(connection: Connection, build_id: str) -> Record | None:
    return connection.execute(_LOCK, {"build": build_id}).first()


def end(
    connection: Connection, build_id: str, status: rest.Status, tally: Tally, manifest: Manifest | None = None
) -> None:
    """The build must be locked and active. Every build ends here, once."""
    connection.execute(
        _END, {"build": build_id, "status": status, "manifest": manifest and manifest.to_text()}
    )
    tally.add("builds", status)
    outbox.build_ended(connection, build_id, status)
    if manifest and manifest.passed:
        benchmarks.follow_build(connection, build_id, manifest)


def blame(connection: Connection, build_id: str, error: PackhouseError) -> None:
    connection.execute(update(builds).where(_THIS), {"build": build_id, "error": error.to_json()})


def cancel(connection: Connection, build_id: str) -> None:
    """A worker finds out with its next heartbeat, and nothing that it writes from now on is kept."""
    build = lock(connection, build_id)
    if build is None or build.status not in rest.ACTIVE:
        return
    unfinished = update(jobs).where(jobs.c.build_id == build_id, jobs.c.status.in_(rest.ACTIVE))
    connection.execute(unfinished.values(status="cancelled", finished_at=NOW))
    tally = Tally()
    end(connection, build_id, "cancelled", tally)
    tally.save(connection)


def find(connection: Connection, project: str, build_id: str) -> rest.Build | None:
    row = connection.execute(_FIND, {"build": build_id, "owner": project}).first()
    return as_build(row) if row else None


def is_active(connection: Connection, build_id: str) -> bool:
    return connection.scalar(_STATUS, {"build": build_id}) in rest.ACTIVE


def page(
    connection: Connection, project: str, limit: int, cursor: str | None, **filters: str | None
) -> rest.Page[rest.BuildSummary]:
    """Newest first."""
    given = {column: value for column, value in filters.items() if value is not None}
    query = select(*SUMMARY).filter_by(project=project, **given)
    return paging.page(connection, query, builds.c.id, limit, cursor, rest.BuildSummary.model_validate)


def list_jobs(connection: Connection, build_id: str) -> list[rest.Job]:
    query = (
        select(jobs, jobs.c.attempt.label("attempts")).filter_by(build_id=build_id).order_by(jobs.c.number)
    )
    return [rest.Job.model_validate(row) for row in connection.execute(query).mappings()]


def artifacts(connection: Connection, build_id: str, path: str | None = None) -> list[rest.Artifact]:
    """The files that the build's targets made."""
    query = (
        select(files.c.path, files.c.sha256, tables.blobs.c.size)
        .join(tables.blobs)
        .where(files.c.build_id == build_id, files.c.job > blobs.CAPTURE)
        .order_by(files.c.job, files.c.path)
    )
    rows = connection.execute(query if path is None else query.where(files.c.path == path))
    return [rest.Artifact(path=row.path, sha256=row.sha256, size_bytes=row.size) for row in rows]


def manifest_bytes(connection: Connection, build_id: str) -> bytes | None:
    """As first written, whatever fields later releases add."""
    text: str | None = connection.scalar(select(builds.c.manifest).where(_THIS), {"build": build_id})
    return text.encode() if text else None
