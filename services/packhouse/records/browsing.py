"""What the web pages ask of the builds. Their rows are large, so each query picks ids from an index first."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from operator import itemgetter

from sqlalchemy import ColumnElement, Connection, case, func, select
from sqlalchemy.sql import operators

from packhouse_shared import rest
from packhouse_shared.bench.rest import Benchmark
from packhouse_shared.records import paging
from packhouse_shared.records.builds import SUMMARY
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.records.tables import benchmarks, builds, jobs, releases

# Ids start with their time, so shorter words would match them all.
_SHORTEST_ID = 7


def summaries(connection: Connection, ids: Sequence[str]) -> list[rest.BuildSummary]:
    """Newest first."""
    query = select(*SUMMARY).where(builds.c.id.in_(ids)).order_by(builds.c.id.desc())
    return [rest.BuildSummary.model_validate(row) for row in connection.execute(query).mappings()]


def search_builds(
    connection: Connection, project: str, words: Sequence[str], status: str, limit: int, cursor: str | None
) -> rest.Page[rest.BuildSummary]:
    """Each word must be in the name, or start the version or the id."""
    query = select(builds.c.id).where(builds.c.project == project)
    # SQLite's LIKE ignores case already, and lowering every name first would take most of the time.
    like = operators.like_op if connection.dialect.name == "sqlite" else operators.ilike_op
    for word in words:
        start = re.sub("[%_/]", r"/\g<0>", word) + "%"
        matches = like(builds.c.name, f"%{start}", "/") | like(builds.c.version, start, "/")
        if len(word) >= _SHORTEST_ID:
            matches |= like(builds.c.id, start, "/")
        query = query.where(matches if word.isascii() else _in_any_case(word))
    if status:
        # As an expression, it keeps the planner off the status's own index, which lacks the names.
        query = query.where((builds.c.status + "" if words else builds.c.status) == status)
    ids = paging.page(connection, query, builds.c.id, limit, cursor, itemgetter("id"))
    return rest.Page(items=summaries(connection, ids.items), next_cursor=ids.next_cursor)


def _in_any_case(word: str) -> ColumnElement[bool]:
    """For LIKE, only ASCII has cases: always in SQLite, and in Postgres under the C locale."""
    pattern = ""
    for letter in unicodedata.normalize("NFC", word):
        cases = sorted({letter, letter.lower(), letter.upper(), letter.upper().lower(), letter.casefold()})
        pattern += f"({'|'.join(map(re.escape, cases))})"
    return builds.c.name.regexp_match(pattern) | builds.c.version.regexp_match(f"^{pattern}")


def built_models(connection: Connection, project: str, limit: int, cursor: str | None) -> Sequence[Record]:
    """By name: how many builds it has, and the latest one's id."""
    query = select(builds.c.name, func.count().label("builds"), func.max(builds.c.id).label("latest"))
    query = query.where(builds.c.project == project, builds.c.name > (cursor or ""))
    return connection.execute(query.group_by(builds.c.name).order_by(builds.c.name).limit(limit)).all()


def passed_versions(connection: Connection, project: str, name: str) -> dict[str, str]:
    """The latest build that passed of each version, in the order that the versions were first built."""
    latest = func.max(case((builds.c.status == "succeeded", builds.c.id)))
    query = select(builds.c.version, latest).filter_by(project=project, name=name).group_by(builds.c.version)
    return {
        version: found
        for version, found in connection.execute(query.order_by(func.min(builds.c.id)))
        if found
    }


def built_names(connection: Connection, project: str, names: Collection[str]) -> set[str]:
    query = select(builds.c.name).where(builds.c.project == project, builds.c.name.in_(names))
    return set(connection.scalars(query.distinct()))


def config_of(connection: Connection, build_id: str) -> Record:
    return connection.execute(select(builds.c.config, builds.c.config_text).filter_by(id=build_id)).one()


def release_contents(connection: Connection, ids: Sequence[str]) -> dict[str, tuple[str, list[str]]]:
    """Each release's channel, and the names and versions of its models."""
    own = releases.c
    rows = connection.execute(select(own.id, own.channel, own.build_ids).where(own.id.in_(ids))).all()
    query = select(builds.c.id, builds.c.name, builds.c.version)
    found = connection.execute(query.where(builds.c.id.in_({each for row in rows for each in row.build_ids})))
    labels = {build.id: f"{build.name} {build.version}" for build in found}
    return {row.id: (row.channel, [labels[each] for each in row.build_ids if each in labels]) for row in rows}


def earlier_benchmarks(
    connection: Connection, project: str, benchmark: Benchmark, model: str | None, limit: int
) -> Sequence[Record]:
    """Those that have ended, with its name and of the same model, or like it of none. Newest first."""
    own = benchmarks.c
    query = select(own.id, own.status, own.options, own.created_at, builds.c.version).outerjoin_from(
        benchmarks, builds
    )
    query = query.where(own.project == project, own.name == benchmark.name, builds.c.name == model)
    query = query.where(own.id < benchmark.id, own.status.not_in(rest.ACTIVE))
    return connection.execute(query.order_by(own.id.desc()).limit(limit)).all()


def queue_depths(connection: Connection, project: str) -> Sequence[Record]:
    age = (NOW - func.min(jobs.c.queued_at)).label("age")
    query = select(jobs.c.queue, jobs.c.status, func.count().label("jobs"), age)
    query = query.where(jobs.c.status.in_(rest.ACTIVE), jobs.c.project + "" == project)
    return connection.execute(query.group_by(jobs.c.queue, jobs.c.status)).all()


def next_jobs(connection: Connection, project: str, status: rest.Status, limit: int) -> Sequence[Record]:
    """In the order that they are served."""
    shown = [jobs.c[name] for name in ("build_id", "target", "queue", "status", "worker", "queued_at")]
    query = select(*shown, builds.c.name, builds.c.version, builds.c.priority).join(builds)
    query = query.where(jobs.c.status == status, jobs.c.project + "" == project)
    return connection.execute(query.order_by(jobs.c.tier, jobs.c.rank).limit(limit)).all()
