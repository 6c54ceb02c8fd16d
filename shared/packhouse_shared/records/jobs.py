"""A job's life: claimed under a lease, renewed, and ended once.

Each write names its attempt. Once a job is cancelled or handed on, the old one's writes raise `LeaseLost`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, bindparam, select, update

from packhouse_shared.errors import CancelledError, MachineError, PackhouseError
from packhouse_shared.events import Event
from packhouse_shared.records import blobs, builds, journal, progression, queue, tables
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.records.tables import jobs
from packhouse_shared.records.totals import Tally
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import DamagedError


class LeaseLost(CancelledError):
    """The job was cancelled, or is another attempt's now."""


@dataclass(frozen=True)
class Claim:
    build_id: str
    number: int
    attempt: int
    project: str
    queue: str
    target: str | None
    config: dict[str, Any]
    waited_seconds: float


@dataclass(frozen=True)
class Outcome:
    """What a job made. `result` is the JSON of a CaptureRecord or a TargetResult."""

    result: str
    files: blobs.Files = field(default_factory=dict)
    passed: bool = True
    reuse_key: str | None = None
    reused: bool = False


_THIS = (jobs.c.build_id == bindparam("build")) & (jobs.c.number == bindparam("job"))
_LATER = NOW + bindparam("delay", type_=Double)
_START = (
    update(jobs)
    .where(_THIS, jobs.c.status == "queued")
    .values(status="running", attempt=jobs.c.attempt + 1, started_at=NOW, due_at=_LATER)
    .returning(jobs)
)
_START_BUILD = (
    update(tables.builds)
    .where(tables.builds.c.id == bindparam("build"))
    .values(status="running", started_at=NOW)
)
_RENEW = (
    update(jobs)
    .where(_THIS, jobs.c.status == "running", jobs.c.attempt == bindparam("fence"))
    .values(due_at=_LATER)
    .returning(jobs, NOW.label("now"))
)
_REQUEUE = update(jobs).where(_THIS).values(status="queued", queued_at=NOW, due_at=_LATER)
_REUSABLE = (
    select(jobs.c.build_id, jobs.c.number, jobs.c.result)
    .where(jobs.c.project == bindparam("owner"), jobs.c.reuse_key == bindparam("key"))
    .limit(1)
)


def _this(job: Claim | Record) -> dict[str, Any]:
    return {"build": job.build_id, "job": job.number}


def claim(
    connection: Connection, settings: ServiceSettings, queues: Collection[str], worker: str
) -> Claim | None:
    queue.take_turn(connection)
    while best := queue.next_job(connection, queues, settings.project_job_limit):
        build = builds.lock(connection, best.build_id)
        lease = {"worker": worker, "delay": settings.lease_seconds}
        # It may have been cancelled while we waited for the lock.
        if build and (job := connection.execute(_START, _this(best) | lease).first()):
            if build.status == "queued":
                connection.execute(_START_BUILD, {"build": build.id})
            waited = job.started_at - job.queued_at
            return Claim(
                build.id, job.number, job.attempt, job.project, job.queue, job.target, build.config, waited
            )
    return None


def earlier_outcome(connection: Connection, project: str, reuse_key: str) -> Outcome | None:
    job = connection.execute(_REUSABLE, {"owner": project, "key": reuse_key}).first()
    if job is None:
        return None
    listing = blobs.attached(connection, job.build_id, job.number)
    if not listing or blobs.hold(connection, project, listing.values()):
        return None
    return Outcome(job.result, listing, reuse_key=reuse_key, reused=True)


class Attempt:
    """A claimed job within one transaction. Making one renews the lease."""

    def __init__(self, connection: Connection, settings: ServiceSettings, claim: Claim) -> None:
        build = builds.lock(connection, claim.build_id)
        fence = {"fence": claim.attempt, "delay": settings.lease_seconds}
        job = connection.execute(_RENEW, _this(claim) | fence).first()
        if build is None or job is None:
            raise LeaseLost("the job was cancelled or given to another worker")
        self._connection, self._settings, self._claim = connection, settings, claim
        self._build, self._job = build, job

    def record(self, events: Sequence[Event], lines: Sequence[str]) -> None:
        journal.add_events(self._connection, self._build.id, events)
        journal.append(self._connection, self._build.id, "log", lines)

    def finish(self, outcome: Outcome, tally: Tally) -> list[str]:
        """This and the other endings give the queues that now have work."""
        connection, build, job = self._connection, self._build, self._job
        if blobs.hold(connection, build.project, outcome.files.values()):
            raise DamagedError("a result was collected before it could be recorded")
        woken = self._held_back()
        blobs.attach(connection, build.project, build.id, job.number, outcome.files)
        ending = {
            "status": "succeeded" if outcome.passed else "failed",
            "result": outcome.result,
            "reuse_key": outcome.reuse_key if outcome.passed else None,
            "reused": outcome.reused,
            "seconds": job.now - job.started_at if outcome.passed and not outcome.reused else None,
        }
        progression.end(connection, job, ending)
        woken += progression.advance(connection, build, job, tally)
        tally.add("reuse", "hit" if outcome.reused else "miss")
        tally.add("wait_seconds", job.queue, self._claim.waited_seconds)
        tally.save(connection)
        return woken

    def fail(self, error: PackhouseError) -> list[str]:
        """A machine's fault is tried again, a few times. A model's own failure is final."""
        woken = self._held_back()
        if isinstance(error, MachineError):
            _fault(
                self._connection, self._settings, self._build, self._job, error, delay=2.0**self._job.faults
            )
        else:
            progression.give_up(self._connection, self._build, self._job, error, Tally())
        return woken

    def release(self) -> list[str]:
        """Hands the job back at no cost to it, because this worker is stopping."""
        self._connection.execute(_REQUEUE, _this(self._job) | {"delay": 0})
        progression.note(
            self._connection, self._job, "progress", "its worker is stopping; waiting for another"
        )
        return [self._job.queue]

    def _held_back(self) -> list[str]:
        return queue.held_back(self._connection, self._build.project, self._settings.project_job_limit)


def _overdue(settings: ServiceSettings, no_workers: bool) -> ColumnElement[bool]:
    running = jobs.c.status == "running"
    unwanted = (jobs.c.status == "queued") & (jobs.c.queued_at < NOW - settings.queued_seconds)
    return running if no_workers else (running & (jobs.c.due_at < NOW)) | unwanted


def overdue(connection: Connection, settings: ServiceSettings, no_workers: bool) -> Sequence[Record]:
    return connection.execute(select(jobs).where(_overdue(settings, no_workers)).limit(1000)).all()


def expire(connection: Connection, settings: ServiceSettings, seen: Record, no_workers: bool) -> bool:
    build = builds.lock(connection, seen.build_id)
    job = connection.execute(select(jobs).where(_THIS, _overdue(settings, no_workers)), _this(seen)).first()
    if build is None or job is None:
        return False
    if job.status == "running":
        _fault(connection, settings, build, job, MachineError(f"worker {job.worker} was lost"), delay=0)
    else:
        message = f"no worker took this job from the {job.queue} queue in {settings.queued_seconds:g} s"
        progression.give_up(connection, build, job, MachineError(message), Tally())
    return True


def _fault(
    connection: Connection,
    settings: ServiceSettings,
    build: Record,
    job: Record,
    error: MachineError,
    delay: float,
) -> None:
    tally = Tally()
    tally.add("faults", job.queue)
    faults = job.faults + 1
    if faults >= settings.attempts:
        final = MachineError(f"gave up after {faults} attempts: {error.message}", error.causes)
        progression.give_up(connection, build, job, final, tally)
        return
    connection.execute(_REQUEUE, _this(job) | {"delay": delay, "faults": faults})
    progression.note(
        connection, job, "progress", f"{error.message}; trying again ({faults + 1} of {settings.attempts})"
    )
    tally.save(connection)
