"""Trials: one text, picture or recording put to a package. Someone waits for it, so it is never retried."""

from collections import Counter
from collections.abc import Collection

from pydantic import BaseModel
from sqlalchemy import Connection, delete, func, insert, select, update

from packhouse_shared.config.sample_files import Kind
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import ShownAnswer
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.records.ids import new_id
from packhouse_shared.records.tables import trials
from packhouse_shared.rest import ACTIVE, Status

# They go ahead of builds, so a project gets only a few at once.
MOST_AT_ONCE = 3
_WAIT_SECONDS = 600
_KEPT_SECONDS = 24 * 3600
_OVERDUE = {"queued": "No worker was free to run it.", "running": "Its worker was lost. Try again."}

_LIVE = trials.c.due_at > NOW
_WAITING = (trials.c.status == "queued") & _LIVE


class Question(BaseModel):
    target: str
    kind: Kind
    # The text, or the file's name.
    text: str
    chat: bool = False


class Result(BaseModel):
    # Its boxes are in the picture's pixels.
    answer: ShownAnswer | None = None
    warnings: list[str] = []
    error: str | None = None


class Trial(BaseModel):
    id: str
    project: str
    build_id: str
    question: Question
    sha256: str | None
    status: Status
    result: Result | None


def _as_trial(row: Record) -> Trial:
    return Trial.model_validate(row._mapping)


def create(
    connection: Connection, project: str, build_id: str, queue: str, question: Question, sha256: str | None
) -> str:
    forget_old(connection)
    unfinished = select(func.count()).where(trials.c.status.in_(ACTIVE), _LIVE, trials.c.project == project)
    if (connection.scalar(unfinished) or 0) >= MOST_AT_ONCE:
        raise InputError(f"{MOST_AT_ONCE} tries of this project are under way; wait for one to end")
    trial_id, times = new_id(), {"created_at": NOW, "due_at": NOW + _WAIT_SECONDS}
    new = insert(trials).values(id=trial_id, project=project, build_id=build_id, queue=queue, **times)
    connection.execute(new.values(question=question.model_dump(), sha256=sha256, status="queued"))
    return trial_id


def find(connection: Connection, project: str, build_id: str, trial_id: str) -> Trial | None:
    query = select(trials, _LIVE.label("live")).filter_by(project=project, build_id=build_id, id=trial_id)
    if (row := connection.execute(query).first()) is None:
        return None
    trial = _as_trial(row)
    if trial.status in ACTIVE and not row.live:
        trial.status, trial.result = "failed", Result(error=_OVERDUE[trial.status])
    return trial


def startable(connection: Connection) -> Counter[str]:
    return Counter(connection.scalars(select(trials.c.queue).where(_WAITING)))


def claim(connection: Connection, queues: Collection[str], lease_seconds: float) -> Trial | None:
    oldest = select(trials.c.id).where(_WAITING, trials.c.queue.in_(queues)).order_by(trials.c.id).limit(1)
    if (trial_id := connection.scalar(oldest.with_for_update(skip_locked=True))) is None:
        return None
    taking = update(trials).filter_by(id=trial_id).values(status="running", due_at=NOW + lease_seconds)
    return _as_trial(connection.execute(taking.returning(trials)).one())


def renew(connection: Connection, trial: Trial, lease_seconds: float) -> None:
    connection.execute(update(trials).filter_by(id=trial.id).values(due_at=NOW + lease_seconds))


def finish(connection: Connection, trial: Trial, result: Result) -> None:
    status = "succeeded" if result.answer else "failed"
    connection.execute(
        update(trials).filter_by(id=trial.id).values(status=status, result=result.model_dump())
    )


def forget_old(connection: Connection) -> None:
    connection.execute(delete(trials).where(trials.c.created_at < NOW - _KEPT_SECONDS))
