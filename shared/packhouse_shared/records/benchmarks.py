"""Creating benchmarks, and reading what became of them."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, func, insert, select, update

from packhouse_shared.bench.builds import REFERENCE_FOLDER, PackageWork, package_work, traced_cases
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.rest import Benchmark, Offer, Runner
from packhouse_shared.bench.results import CaseResult, Measurement, PackageResult, Run, Totals
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import InputError
from packhouse_shared.events import Event
from packhouse_shared.manifest import Manifest
from packhouse_shared.records import blobs, journal
from packhouse_shared.records.database import NOW, upsert
from packhouse_shared.records.ids import new_id
from packhouse_shared.records.tables import benchmark_items as items
from packhouse_shared.records.tables import benchmarks, builds, files
from packhouse_shared.rest import ACTIVE

UNFINISHED = ("queued", "leased")
PACKAGE_RESULTS = TypeAdapter(list[PackageResult])

Work = Sequence[Case | PackageWork]


def create(
    connection: Connection,
    project: str,
    options: BenchmarkConfig,
    work: Work,
    build_id: str | None = None,
    idempotency_key: str | None = None,
    fingerprint: str | None = None,
) -> tuple[str, bool]:
    """The benchmark's id, and whether it is new."""
    benchmark_id = new_id()
    new = upsert(connection, benchmarks).values(
        id=benchmark_id,
        project=project,
        build_id=build_id,
        name=options.name or (options.of if build_id else _name_of(work)),
        options=options.model_dump(mode="json"),
        status="queued",
        spent=0,
        idempotency_key=idempotency_key,
        fingerprint=fingerprint,
        created_at=NOW,
    )
    if connection.scalar(new.on_conflict_do_nothing().returning(benchmarks.c.id)) is None:
        first = connection.execute(
            select(benchmarks).filter_by(project=project, idempotency_key=idempotency_key)
        ).one()
        if first.fingerprint != fingerprint:
            raise InputError("this Idempotency-Key was used for a different benchmark")
        return first.id, False
    shared = {"benchmark_id": benchmark_id, "status": "queued", "expected": 0, "faults": 0}
    rows = [
        shared | {"number": number, "rank": number} | _describe(each, options)
        for number, each in enumerate(work)
    ]
    connection.execute(insert(items), rows)
    return benchmark_id, True


def _name_of(work: Work) -> str:
    """Cases from files go by their models."""
    models = sorted({model for each in work if isinstance(each, Case) for model in each.models})
    return ", ".join(model[-40:] for model in models[:2]) + (
        f" and {len(models) - 2} more" if models[2:] else ""
    )


def _describe(work: Case | PackageWork, options: BenchmarkConfig) -> dict[str, Any]:
    if isinstance(work, Case):
        return {"needs": options.device, "package": None, "work": vars(work)}
    return {"needs": work.runtime, "package": work.sha256, "work": work.model_dump(mode="json")}


def work_of_build(
    connection: Connection, build_id: str, manifest: Manifest, options: BenchmarkConfig
) -> Work:
    if options.of == "operators":
        return options.choose(traced_cases(manifest))
    stored = connection.execute(select(files).filter_by(build_id=build_id)).all()
    reference = {
        f"{REFERENCE_FOLDER}/{row.path}": row.sha256
        for row in stored
        if row.job == blobs.CAPTURE and row.path.startswith(("index.json", "samples/", "assets/"))
    }
    works = package_work(manifest, options)
    for work in works:
        made = (
            row for row in stored if row.job > blobs.CAPTURE and f"{row.path}/".startswith(f"{work.path}/")
        )
        work.files = reference | {row.path: row.sha256 for row in made}
    return works


def follow_build(connection: Connection, build_id: str, manifest: Manifest) -> None:
    """Queues what a passed build's config asks for. The build does not wait for it."""
    for options in BuildConfig.model_validate(manifest.config).benchmarks:
        try:
            work = work_of_build(connection, build_id, manifest, options)
        except InputError as error:
            message = f"{options.name} was not started: {error}"
        else:
            project = connection.execute(select(builds.c.project).filter_by(id=build_id)).scalar_one()
            benchmark_id, _ = create(connection, project, options, work, build_id)
            message = f"{options.name} was queued; see `packhouse benchmarks wait {benchmark_id}`"
        journal.add_events(
            connection, build_id, [Event(stage="benchmark", status="progress", message=message)]
        )


def find(connection: Connection, project: str, benchmark_id: str, lock: bool = False) -> Row[Any] | None:
    query = select(benchmarks).filter_by(project=project, id=benchmark_id)
    return connection.execute(query.with_for_update(key_share=True) if lock else query).first()


def page(
    connection: Connection, project: str, limit: int | None, cursor: str | None, **filters: str | None
) -> Sequence[Row[Any]]:
    """Newest first."""
    given = {column: value for column, value in filters.items() if value is not None}
    query = (
        select(benchmarks).filter_by(project=project, **given).order_by(benchmarks.c.id.desc()).limit(limit)
    )
    return connection.execute(query.where(benchmarks.c.id < cursor) if cursor else query).all()


def cancel(connection: Connection, row: Row[Any]) -> None:
    """The row must be locked. Finished cases keep their results."""
    if row.status in ACTIVE:
        connection.execute(
            update(benchmarks).filter_by(id=row.id).values(status="cancelled", finished_at=NOW)
        )
        held = update(items).filter_by(benchmark_id=row.id, status="leased")
        connection.execute(held.values(status="queued", runner_id=None, runner=None))


def abilities(row: Row[Any], runner: Runner) -> list[str]:
    """Which of its items' needs the runner may meet for this benchmark."""
    if not runner.online or (row.options["runner"] or runner.name).lower() != runner.name.lower():
        return []
    if row.offer is None:
        return runner.abilities
    settled = Offer.model_validate(row.offer).device
    return [offer.device.kind for offer in runner.devices if offer.device.key == settled.key]


def summarize(connection: Connection, row: Row[Any], runners: Sequence[Runner]) -> Benchmark:
    tally = select(items.c.needs, items.c.status, func.count()).filter_by(benchmark_id=row.id)
    counts = connection.execute(tally.group_by(items.c.needs, items.c.status)).all()
    unmet = {needs for needs, status, _ in counts if status in UNFINISHED and row.status in ACTIVE}
    unmet -= {ability for runner in runners for ability in abilities(row, runner)}
    waiting = None
    if unmet:
        named = f" called {row.options['runner']}" if row.options["runner"] else ""
        needed = (
            f"{Offer.model_validate(row.offer).device}, where it began"
            if row.offer
            else " or ".join(sorted(unmet))
        )
        waiting = f"no attached runner{named} has {needed}"
    total = sum(count for _, _, count in counts)
    done = sum(count for _, status, count in counts if status not in UNFINISHED)
    return Benchmark.model_validate({**row._mapping, "waiting": waiting, "total": total, "done": done})


def results(connection: Connection, row: Row[Any]) -> Run:
    """What has no result yet is `planned`."""
    options = BenchmarkConfig.model_validate(row.options)
    run = Run(method=options.method)
    if row.offer:
        offer = Offer.model_validate(row.offer)
        run.device, run.peak = offer.device, offer.peak
    for item in connection.execute(select(items).filter_by(benchmark_id=row.id).order_by(items.c.number)):
        if item.package:
            waiting = [PackageWork.model_validate(item.work).unmeasured("planned", None)]
            run.packages += PACKAGE_RESULTS.validate_python(item.result) if item.result else waiting
        else:
            measurement = Measurement(**item.result or {"status": "planned"})
            run.cases.append(
                CaseResult.of(Case(**item.work), measurement, run.peak, item.result and item.runner)
            )
    run.totals = Totals.of(run.cases)
    return run


def package_results(
    connection: Connection, project: str, sha256: str, runner: str | None = None
) -> list[PackageResult]:
    """The latest result for these exact bytes, for each runner, method and compute unit."""
    query = (
        select(items.c.result)
        .join(benchmarks)
        .where(benchmarks.c.project == project, items.c.package == sha256)
    )
    latest = {}
    for stored in connection.scalars(query.where(items.c.result.is_not(None)).order_by(benchmarks.c.id)):
        methods = PACKAGE_RESULTS.validate_python(stored)
        if runner is None or runner.lower() == (methods[0].runner or "").lower():
            latest[methods[0].runner, methods[0].compute_units] = methods
    return [result for methods in latest.values() for result in methods]
