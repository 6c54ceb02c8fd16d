"""Has runners measure what a release needs, and says what it is still waiting for."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from packhouse.records import runners
from packhouse.release.checks.runners import Measurement
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.records import benchmarks, builds, tables
from packhouse_shared.records.database import NOW, Record
from packhouse_shared.rest import ACTIVE


def _prefix(release: Record) -> str:
    return f"release {release.id} "


def started(connection: Connection, release: Record) -> Sequence[Record]:
    table = tables.benchmarks
    query = select(table, NOW.label("now")).where(table.c.project == release.project)
    return connection.execute(query.where(table.c.idempotency_key.startswith(_prefix(release)))).all()


def start(connection: Connection, release: Record, wanted: Sequence[Measurement]) -> None:
    for each in wanted:
        build = builds.find(connection, release.project, each.build_id)
        if build and build.manifest:
            options = BenchmarkConfig(
                name="release", runner=each.runner, targets=[each.target], compute_units=[each.compute_units]
            )
            work = benchmarks.work_of_build(connection, build.id, build.manifest, options)
            benchmarks.create(
                connection, release.project, options, work, build.id, f"{_prefix(release)}{each}"
            )


def awaited(
    connection: Connection, release: Record, patience_seconds: float, lease_seconds: float
) -> str | None:
    """Cancels what no attached runner can do once the patience has run out, which leaves it unmeasured."""
    known = runners.listed(connection, release.project, lease_seconds)
    reasons = []
    for row in started(connection, release):
        if row.status not in ACTIVE:
            continue
        stuck = benchmarks.summarize(connection, row, known).waiting
        if not stuck or row.now - row.created_at < patience_seconds:
            reasons.append(f"a runner: {stuck}" if stuck else "measurements on runners")
        elif locked := benchmarks.find(connection, release.project, row.id, lock=True):
            benchmarks.cancel(connection, locked)
    return min(reasons, default=None)
