"""Hands a benchmark's items to runners, and takes exactly one result for each.

A runner holds its items for as long as it is heard from. Nothing watches the clock: a lost runner's items are
freed when another runner asks for work, which is the first moment at which that matters.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, func, select, update

from packhouse.records import runners
from packhouse_shared.bench.builds import PackageWork
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.rest import Lease, Offer, Outcome, Receipt, Report, Runner
from packhouse_shared.bench.results import Measurement
from packhouse_shared.bench.schedule import MAX_BATCH, batch_size, make_plan, out_of_time
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import InputError
from packhouse_shared.records import outbox
from packhouse_shared.records.benchmarks import PACKAGE_RESULTS, UNFINISHED, abilities, find
from packhouse_shared.records.database import NOW, Database, upsert
from packhouse_shared.records.tables import benchmark_items as items
from packhouse_shared.records.tables import benchmarks, timings
from packhouse_shared.rest import ACTIVE
from packhouse_shared.settings.service import ServiceSettings

_ITEM = update(items).where(items.c.benchmark_id == bindparam("owner"), items.c.number == bindparam("item"))
_FREE = {"status": "queued", "runner_id": None, "runner": None}


def lease(database: Database, settings: ServiceSettings, project: str, runner: Runner) -> Lease | None:
    """From the oldest benchmark that has work for this runner."""
    active = select(benchmarks).where(benchmarks.c.project == project, benchmarks.c.status.in_(ACTIVE))
    suits = (items.c.benchmark_id == benchmarks.c.id) & items.c.needs.in_(runner.abilities)
    with database.read() as connection:
        query = active.where(exists().where(suits, items.c.status.in_(UNFINISHED))).order_by(benchmarks.c.id)
        candidates = [row for row in connection.execute(query) if abilities(row, runner)]
    for row in candidates:
        if row.options["of"] == "operators" and row.offer is None:
            _plan(database, row, runner)
        with database.write() as connection:
            locked = find(connection, project, row.id, lock=True)
            if locked and locked.status in ACTIVE and (found := _take(connection, settings, locked, runner)):
                return found
    return None


def _plan(database: Database, row: Row[Any], runner: Runner) -> None:
    """Settles the kind of device, and with that what can be reused and how long the rest should take."""
    options = BenchmarkConfig.model_validate(row.options)
    offer = next(offer for offer in runner.devices if offer.device.kind == options.device)
    with database.read() as connection:
        stored = connection.scalars(
            select(items.c.work).filter_by(benchmark_id=row.id).order_by(items.c.number)
        )
        cases = [Case(**work) for work in stored]
        keys, known = [case.key for case in cases], dict[str, Measurement]()
        earlier = select(timings).filter_by(
            project=row.project, device=offer.device.key_under(options.method)
        )
        for start in range(0, len(keys), 5000):
            found = connection.execute(earlier.where(timings.c.key.in_(keys[start : start + 5000])))
            known |= {each.key: Measurement(**each.result) for each in found}
    # This can take seconds, so no transaction is open.
    plan = make_plan(cases, known, options.device, options.method, options.limits)
    with database.write() as connection:
        unsettled = (
            update(benchmarks).filter_by(id=row.id, status="queued").where(benchmarks.c.offer.is_(None))
        )
        if connection.execute(unsettled.values(offer=offer.model_dump(mode="json"))).rowcount:
            order = enumerate(plan.expected.items())
            _change(
                connection,
                row,
                {number: {"rank": rank, "expected": seconds} for rank, (number, seconds) in order},
            )
            _change(connection, row, {number: _ending(each) for number, each in plan.settled.items()})
            _conclude(connection, row)


def _change(connection: Connection, row: Row[Any], changes: Mapping[int, Mapping[str, Any]]) -> None:
    if changes:
        connection.execute(
            _ITEM, [{"owner": row.id, "item": number, **each} for number, each in changes.items()]
        )


def _ending(result: Measurement) -> dict[str, Any]:
    return {"status": "failed" if result.status == "failed" else "done", "result": vars(result)}


def _take(connection: Connection, settings: ServiceSettings, row: Row[Any], runner: Runner) -> Lease | None:
    options = BenchmarkConfig.model_validate(row.options)
    known = runners.listed(connection, row.project, settings.lease_seconds)
    _free_lost(connection, row, runner, known, settings.attempts)
    waiting = (items.c.benchmark_id == row.id) & (items.c.status == "queued")
    if options.budget and row.spent >= options.budget:
        connection.execute(update(items).where(waiting).values(_ending(out_of_time())))
    mine = select(items).where(waiting, items.c.needs.in_(abilities(row, runner)))
    batch = connection.execute(mine.order_by(items.c.rank).limit(MAX_BATCH)).all()
    if not batch:
        _conclude(connection, row)
        return None
    if batch[0].package or batch[0].faults:
        # An item that may have taken a machine down goes alone, so that only it can be blamed again.
        batch = batch[:1]
    else:
        remaining = connection.scalar(select(func.sum(items.c.expected)).where(waiting)) or 0.0
        helpers = max(1, sum(bool(abilities(row, each)) for each in known))
        batch = batch[: batch_size((item.expected for item in batch), remaining, helpers)]
    held = {"status": "leased", "runner_id": runner.id, "runner": runner.name}
    _change(connection, row, {item.number: held for item in batch})
    connection.execute(update(benchmarks).filter_by(id=row.id).values(status="running"))
    return Lease(
        benchmark_id=row.id,
        device=options.device,
        method=options.method,
        limits=options.limits,
        cases={
            item.number: Case(item.work["operator"], item.work["args"]) for item in batch if not item.package
        },
        packages={item.number: PackageWork.model_validate(item.work) for item in batch if item.package},
    )


def _free_lost(
    connection: Connection, row: Row[Any], asking: Runner, known: Sequence[Runner], attempts: int
) -> None:
    """A runner that asks for work holds none: whatever it was given last did not reach it."""
    working = [each.id for each in known if each.online and each.id != asking.id]
    held = select(items).filter_by(benchmark_id=row.id, status="leased")
    for item in connection.execute(held.where(items.c.runner_id.not_in(working))).all():
        change: dict[str, Any] = _FREE | {"faults": item.faults + 1}
        if change["faults"] >= attempts:
            reason = f"{attempts} runners were lost while they held it, the last being {item.runner}"
            change = _ending(Measurement(status="failed", reason=reason))
            if item.package:
                failure = PackageWork.model_validate(item.work).unmeasured("failed", reason)
                failure.runner = item.runner
                change["result"] = PACKAGE_RESULTS.dump_python([failure], mode="json")
        _change(connection, row, {item.number: change})


def _conclude(connection: Connection, row: Row[Any]) -> None:
    def any_is(*statuses: str) -> bool:
        return bool(
            connection.scalar(
                select(exists().where(items.c.benchmark_id == row.id, items.c.status.in_(statuses)))
            )
        )

    if not any_is(*UNFINISHED):
        status = "failed" if any_is("failed") else "succeeded"
        connection.execute(update(benchmarks).filter_by(id=row.id).values(status=status, finished_at=NOW))
        outbox.emit(
            connection, row.project, f"benchmark.{status}", id=row.id, name=row.name, build_id=row.build_id
        )


def report(connection: Connection, project: str, runner: Runner, sent: Report) -> Receipt:
    """Takes results only for what the runner still holds, so sending them twice changes nothing."""
    row = find(connection, project, sent.benchmark_id, lock=True)
    if row is None or row.status not in ACTIVE:
        return Receipt(accepted=[], held=[])
    holding = select(items).filter_by(benchmark_id=row.id, status="leased", runner_id=runner.id)
    held = {item.number: item for item in connection.execute(holding)}
    accepted = []
    for outcome in sent.outcomes:
        if item := held.pop(outcome.number, None):
            _change(connection, row, {item.number: _record(connection, row, item, outcome)})
            accepted.append(item.number)
    _conclude(connection, row)
    return Receipt(accepted=accepted, held=list(held))


def _record(connection: Connection, row: Row[Any], item: Row[Any], outcome: Outcome) -> dict[str, Any]:
    if item.package:
        if not outcome.packages or any(each.sha256 != item.package for each in outcome.packages):
            raise InputError(f"item {item.number} needs results for the package {item.package}")
        for each in outcome.packages:
            each.runner = item.runner
        status = "failed" if any(each.failed for each in outcome.packages) else "done"
        return {"status": status, "result": PACKAGE_RESULTS.dump_python(outcome.packages, mode="json")}
    result = outcome.measurement
    if result is None or result.status == "planned" or (result.status == "ok" and result.median_us is None):
        raise InputError(f"item {item.number} needs a measurement")
    method = BenchmarkConfig.model_validate(row.options).method
    device = Offer.model_validate(row.offer).device.key_under(method)
    new = upsert(connection, timings).values(
        project=row.project, device=device, key=Case(**item.work).key, result=vars(result)
    )
    connection.execute(
        new.on_conflict_do_update(index_elements=timings.primary_key, set_={"result": vars(result)})
    )
    connection.execute(
        update(benchmarks).filter_by(id=row.id).values(spent=benchmarks.c.spent + (result.seconds or 0))
    )
    return _ending(result)


def release(connection: Connection, project: str, runner: Runner) -> None:
    """Frees what a stopping runner holds, at no cost to those items."""
    for benchmark_id in sorted({item.benchmark_id for item in held_by(connection, project, runner)}):
        find(connection, project, benchmark_id, lock=True)
        held = update(items).filter_by(benchmark_id=benchmark_id, status="leased", runner_id=runner.id)
        connection.execute(held.values(_FREE))


def held_by(connection: Connection, project: str, runner: Runner) -> Sequence[Row[Any]]:
    query = (
        select(items)
        .join(benchmarks)
        .where(benchmarks.c.project == project, benchmarks.c.status == "running")
    )
    return connection.execute(query.where(items.c.status == "leased", items.c.runner_id == runner.id)).all()
