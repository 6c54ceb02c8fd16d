"""What a job's end means for its build: the targets follow the capture, and the verdict follows the last."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, select, update

from packhouse_shared import rest, workflow
from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import MachineError, PackhouseError, RefusedError
from packhouse_shared.events import Event
from packhouse_shared.manifest import CaptureRecord, Failure, TargetResult
from packhouse_shared.records import builds, journal, queue
from packhouse_shared.records.blobs import CAPTURE
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.records.tables import jobs
from packhouse_shared.records.totals import Tally

_END = (
    update(jobs)
    .where(jobs.c.build_id == bindparam("build"), jobs.c.number == bindparam("job"))
    .values(finished_at=NOW)
)
_SIBLINGS = (
    select(jobs.c.status, jobs.c.result).where(jobs.c.build_id == bindparam("build")).order_by(jobs.c.number)
)


def end(connection: Connection, job: Record, values: dict[str, Any]) -> None:
    connection.execute(_END, {"build": job.build_id, "job": job.number} | values)


def advance(connection: Connection, build: Record, job: Record, tally: Tally) -> list[str]:
    """Gives the queues that now have work."""
    if job.number != CAPTURE:
        _conclude(connection, build, tally)
        return []
    config = BuildConfig.model_validate(build.config)
    return queue.enqueue(connection, [(build, config, n + 1) for n in range(len(config.targets))])


def note(connection: Connection, job: Record, status: Any, message: str) -> None:
    event = Event(stage="job", status=status, target=job.target, message=message)
    journal.add_events(connection, job.build_id, [event])


def give_up(connection: Connection, build: Record, job: Record, error: PackhouseError, tally: Tally) -> None:
    # A refusal is a verdict, and the manifest has it. Anything else kept the build from reaching one.
    cause = None if isinstance(error, RefusedError) else error
    if isinstance(error, MachineError):
        note(connection, job, "failed", error.message)
    if job.number == CAPTURE:
        end(connection, job, {"status": "failed"})
        config = None if cause else _readable_config(build)
        builds.end(connection, build.id, "failed", tally, workflow.refused(config, error) if config else None)
    else:
        result = TargetResult(failure=Failure.of(job.target, "build", error))
        end(connection, job, {"status": "failed", "result": result.model_dump_json()})
        _conclude(connection, build, tally)
    if cause:
        builds.blame(connection, build.id, cause)
    tally.save(connection)


def _readable_config(build: Record) -> BuildConfig | None:
    """During an upgrade, a build may use keys that this process does not know. It must still end."""
    try:
        return BuildConfig.model_validate(build.config)
    except ValidationError:
        return None


def _conclude(connection: Connection, build: Record, tally: Tally) -> None:
    capture, *targets = connection.execute(_SIBLINGS, {"build": build.id}).all()
    if any(job.status in rest.ACTIVE for job in targets):
        return
    manifest = None
    # A build whose config or results this process can't read must still end.
    with suppress(ValidationError):
        config = BuildConfig.model_validate(build.config)
        results = [TargetResult.model_validate_json(job.result) for job in targets]
        manifest = workflow.assemble(config, CaptureRecord.model_validate_json(capture.result), results)
    builds.end(
        connection, build.id, "succeeded" if manifest and manifest.passed else "failed", tally, manifest
    )
