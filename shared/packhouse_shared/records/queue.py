"""Which job runs next: by priority, then the longest expected, within each project's limit."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, Double, bindparam, func, insert, select

from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import fingerprint
from packhouse_shared.records.blobs import CAPTURE
from packhouse_shared.records.database import NOW, Record, is_postgres
from packhouse_shared.records.tables import jobs, projects
from packhouse_shared.rest import ACTIVE, Priority

CAPTURE_QUEUE = "capture"
# A worker says which of these it can do.
QUEUES = (CAPTURE_QUEUE, *FORMATS)

# A job goes ahead of those submitted up to this many times its extra length before it. So long jobs go first,
# and a short one still can't wait for ever.
_HEAD_START = 10
# Until a model has been built once.
_USUAL_SECONDS = {name: row.usual_seconds for name, row in FORMATS.items()}
_OTHER_SECONDS = 10.0
_CLAIM_LOCK = 0x7061636B02


def tier(priority: Priority) -> int:
    return -list(Priority).index(priority)


_LAST_SECONDS = (
    select(jobs.c.seconds)
    .where(jobs.c.likeness == bindparam("alike"), jobs.c.seconds.is_not(None))
    .order_by(jobs.c.finished_at.desc())
    .limit(1)
    .scalar_subquery()
)
_ENQUEUE = insert(jobs).values(
    status="queued",
    attempt=0,
    faults=0,
    reused=False,
    queued_at=NOW,
    due_at=NOW,
    likeness=bindparam("alike"),
    rank=bindparam("submitted", type_=Double)
    - _HEAD_START * func.coalesce(_LAST_SECONDS, bindparam("usual", type_=Double)),
)


def enqueue(connection: Connection, new: Sequence[tuple[Record, BuildConfig, int]]) -> list[str]:
    """Adds each build's job of that number, and gives the queue of each."""
    rows = []
    for build, config, number in new:
        target = None if number == CAPTURE else config.targets[number - 1]
        queue = target.format if target else CAPTURE_QUEUE
        options = target and target.model_dump(mode="json", exclude={"name", "gates"})
        rows.append(
            {
                "build_id": build.id,
                "number": number,
                "project": build.project,
                "target": target and target.name,
                "queue": queue,
                "tier": tier(Priority(build.priority)),
                "alike": fingerprint(build.project, config.name, options),
                "submitted": build.created_at,
                "usual": _USUAL_SECONDS.get(queue, _OTHER_SECONDS),
            }
        )
    if rows:
        connection.execute(_ENQUEUE, rows)
    return [row["queue"] for row in rows]


def _can_start() -> ColumnElement[bool]:
    running = jobs.alias("running")
    count = select(func.count()).where(running.c.project == projects.c.name, running.c.status == "running")
    limit = func.coalesce(projects.c.job_limit, bindparam("job_limit"))
    full = select(projects.c.name).where(count.scalar_subquery() >= limit)
    return (jobs.c.status == "queued") & (jobs.c.due_at <= NOW) & jobs.c.project.not_in(full)


_NEXT = (
    select(jobs.c.build_id, jobs.c.number)
    .where(_can_start(), jobs.c.queue.in_(bindparam("queues", expanding=True)))
    .order_by(jobs.c.tier, jobs.c.rank)
    .limit(1)
)
_STARTABLE = select(jobs.c.queue, func.count().label("jobs")).where(_can_start()).group_by(jobs.c.queue)
_IN_PROJECT = jobs.c.project == bindparam("owner")
_PLACES_LEFT = select(
    func.coalesce(projects.c.job_limit, bindparam("job_limit"))
    - select(func.count()).where(_IN_PROJECT, jobs.c.status == "running").scalar_subquery()
).where(projects.c.name == bindparam("owner"))
_FIRST_IN_PROJECT = (
    select(jobs.c.queue)
    .where(_IN_PROJECT, jobs.c.status == "queued")
    .order_by(jobs.c.tier, jobs.c.rank)
    .limit(1)
)
_TAKE_TURN = select(func.pg_advisory_xact_lock(_CLAIM_LOCK))


def take_turn(connection: Connection) -> None:
    """Workers choose one at a time, or two could both take a project's last place."""
    if is_postgres(connection):
        connection.execute(_TAKE_TURN)


def next_job(connection: Connection, queues: Collection[str], job_limit: int) -> Record | None:
    return connection.execute(_NEXT, {"queues": list(queues), "job_limit": job_limit}).first()


def held_back(connection: Connection, project: str, job_limit: int) -> list[str]:
    """The queue of the job that may start when one of the project's ends, if its limit was in the way."""
    if connection.scalar(_PLACES_LEFT, {"owner": project, "job_limit": job_limit}) > 0:
        return []
    return list(connection.scalars(_FIRST_IN_PROJECT, {"owner": project}))


def startable(connection: Connection, job_limit: int) -> dict[str, int]:
    """How many jobs of each queue wait for nothing but a worker."""
    return {row.queue: row.jobs for row in connection.execute(_STARTABLE, {"job_limit": job_limit})}


def depths(connection: Connection) -> Sequence[Record]:
    age = (NOW - func.min(jobs.c.queued_at)).label("age")
    query = select(jobs.c.queue, jobs.c.status, func.count().label("jobs"), age)
    active = query.where(jobs.c.status.in_(ACTIVE))
    return connection.execute(active.group_by(jobs.c.queue, jobs.c.status)).all()
