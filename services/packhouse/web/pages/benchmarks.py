"""Benchmarks: where the time goes, how near the device's limits it is, and what became slower."""

from contextlib import suppress

from fastapi import Request, Response

from packhouse.api import benchmarks as api
from packhouse.api.auth import require
from packhouse.api.service import Service, TheService
from packhouse.web import formatting
from packhouse.web.charts import Axis, Bar, Dot, Plot, Series, bars, plot
from packhouse.web.pages.frame import page, page_router, redirect
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared.bench.compare import compare
from packhouse_shared.bench.rest import Benchmark
from packhouse_shared.bench.results import PackageResult, Run, Total
from packhouse_shared.errors import InputError
from packhouse_shared.records import browsing
from packhouse_shared.records.access import Scope
from packhouse_shared.rest import ACTIVE, BuildSummary

router = page_router()

_LISTED = 25
_MOST_DOTS = 400


def _builds(service: Service, benchmarks: list[Benchmark]) -> dict[str | None, BuildSummary]:
    with service.database.read() as connection:
        found = browsing.summaries(connection, [each.build_id for each in benchmarks if each.build_id])
    return {build.id: build for build in found}


@router.get("/benchmarks")
def list_benchmarks(
    request: Request, caller: Visitor, service: TheService, cursor: OptionalId = None
) -> Response:
    found = api.list_benchmarks(caller, service, limit=_LISTED, cursor=cursor)
    return page(
        request, "benchmarks.html", benchmarks=found, builds=_builds(service, found.items), cursor=cursor
    )


def _time_bars(totals: list[Total]) -> list[Bar]:
    def bar(total: Total) -> Bar:
        bound = "at least " * (total.timed_calls < total.calls)
        text = bound + formatting.microseconds(total.total_us)
        return Bar(total.name, total.total_us, text, formatting.counted(total.calls, "call"))

    return bars((bar(total) for total in totals if total.timed_calls), 12)


def _package_bars(result: PackageResult) -> list[Bar]:
    return bars(
        Bar(each.operator, each.total_us, formatting.microseconds(each.total_us), each.placement or "")
        if each.total_us
        else Bar(each.operator, each.share or 0, formatting.share(each.share), each.placement or "")
        for each in result.operators
    )


def _roofline(run: Run) -> Plot | None:
    """Each case by its work per byte. The roof is the device's measured bandwidth, then its best rate."""
    costliest = sorted(run.cases, key=lambda case: -(case.median_us or 0) * case.count)
    dots = [
        Dot(case.flops / case.bytes, case.gflop_per_s, f"{case.operator} {case.args[:200]}", "small")
        for case in costliest
        if case.flops and case.bytes and case.gflop_per_s
    ][:_MOST_DOTS]
    series = [Series("cases", dots, joined=False)]
    if dots and run.peak.gb_per_s and run.peak.gflop_per_s:
        bandwidth, best = run.peak.gb_per_s, max(run.peak.gflop_per_s.values())
        ridge, reach = best / bandwidth, [dot.x for dot in dots]
        corners = (min(*reach, ridge / 4), ridge, max(*reach, ridge * 4))
        name = f"roof: {formatting.number(bandwidth)} GB/s, {formatting.number(best)} GFLOP/s"
        series.append(Series(name, [Dot(x, min(best, x * bandwidth)) for x in corners], marked=False))
    x, y = (Axis(title, formatting.number, logarithmic=True) for title in ("FLOP per byte", "GFLOP/s"))
    return plot(x, y, series)


@router.get("/benchmarks/{benchmark_id}")
def show_benchmark(
    benchmark_id: api.BenchmarkId,
    request: Request,
    caller: Visitor,
    service: TheService,
    against: OptionalId = None,
) -> Response:
    benchmark = api.get_benchmark(benchmark_id, caller, service)
    run = api.get_results(benchmark_id, caller, service)
    build = _builds(service, [benchmark]).get(benchmark.build_id)
    with service.database.read() as connection:
        model = build.name if build else None
        earlier = browsing.earlier_benchmarks(connection, caller.project, benchmark, model, _LISTED)
    against = against or next((row.id for row in earlier if row.status == "succeeded"), None)
    active, comparison = benchmark.status in ACTIVE, None
    if against and not active:
        with suppress(InputError):  # One of the two has no timings.
            comparison = compare(api.get_results(against, caller, service), run)
    return page(
        request,
        "benchmark.html",
        benchmark=benchmark,
        build=build,
        run=run,
        active=active,
        earlier=earlier,
        against=against,
        comparison=comparison,
        by_operator=_time_bars(run.totals.operators),
        by_model=_time_bars(run.totals.models),
        roofline=_roofline(run),
        packages=[(each, _package_bars(each)) for each in run.packages],
        costliest=sorted(run.cases, key=lambda case: -(case.median_us or 0) * case.count)[:_LISTED],
        untimed=[case for case in run.cases if case.status in ("failed", "skipped")],
    )


@router.post("/benchmarks/{benchmark_id}/cancel")
def cancel(benchmark_id: api.BenchmarkId, caller: Visitor, service: TheService) -> Response:
    require(caller, Scope.BUILD, "cancelling")
    return redirect(f"/benchmarks/{api.cancel_benchmark(benchmark_id, caller, service).id}")
