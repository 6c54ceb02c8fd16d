"""Benchmarks: where the time goes, how near the device's limits it is, and what became slower."""

from contextlib import suppress

from fastapi import Request, Response

from packhouse.api import benchmarks as api
from packhouse.api.auth import require
from packhouse.api.service import Service, TheService
from packhouse.bench.compare import Comparison, compare
from packhouse.records import browsing
from packhouse.web import formatting
from packhouse.web.charts import Axis, Bar, Dot, Plot, Series, bars, plot
from packhouse.web.pages.frame import page, page_router, redirect
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.rest import Benchmark
from packhouse_shared.bench.results import Device, PackageResult, Run, Total, compute_type
from packhouse_shared.errors import InputError
from packhouse_shared.records.access import Scope
from packhouse_shared.rest import ACTIVE, BuildSummary

router = page_router()

_LISTED = 25
_MOST_DOTS = 400
# Runs that differ in one of these options are not compared unless the visitor asks.
_WHAT_IS_TIMED = {"of", "device", "mode", "cache", "dtype", "operators", "only_dtypes"}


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
    """Each case by its work per byte. A type's roof is the measured bandwidth, then its own best rate."""
    costliest = sorted(run.cases, key=lambda case: -(case.median_us or 0) * case.count)
    by_type: dict[str, list[Dot]] = {}
    for case in [each for each in costliest if each.flops and each.bytes and each.gflop_per_s][:_MOST_DOTS]:
        assert case.flops and case.bytes and case.gflop_per_s
        dot = Dot(case.flops / case.bytes, case.gflop_per_s, f"{case.operator} {case.args[:200]}", "small")
        by_type.setdefault(compute_type(Case(case.operator, case.args)), []).append(dot)
    reach, series = [dot.x for dots in by_type.values() for dot in dots], []
    for color, (dtype, dots) in enumerate(by_type.items()):
        bandwidth, best, name = (
            run.peak.gb_per_s,
            run.peak.gflop_per_s.get(dtype),
            f"{dtype}: no roof measured",
        )
        if bandwidth and best:
            ridge = best / bandwidth
            corners = (min(*reach, ridge / 4), ridge, max(*reach, ridge * 4))
            roof = [Dot(x, min(best, x * bandwidth)) for x in corners]
            series.append(Series("", roof, marked=False, color=color))
            name = f"{dtype}: roof at {formatting.number(bandwidth)} GB/s, {formatting.number(best)} GFLOP/s"
        series.append(Series(name, dots, joined=False, color=color))
    x, y = (Axis(title, formatting.number, logarithmic=True) for title in ("FLOP per byte", "GFLOP/s"))
    return plot(x, y, series)


def _alike(before: Run, after: Run) -> bool:
    """Whether the same models were timed on the same hardware. Its software may have changed."""

    def hardware(device: Device | None) -> object:
        return device and (device.kind, device.name, device.threads)

    places = {(each.label, hardware(each.device)) for each in before.packages}
    timed = [each for each in after.packages if each.device and each.label in {label for label, _ in places}]
    return (
        {each.name for each in before.totals.models} == {each.name for each in after.totals.models}
        and (after.device is None or hardware(before.device) == hardware(after.device))
        and all((each.label, hardware(each.device)) in places for each in timed)
    )


def _finding(comparison: Comparison, benchmark: Benchmark, run: Run) -> str:
    if not comparison.passed:
        return "regressed"
    if benchmark.status in ACTIVE:
        return "none so far"
    return "incomplete" if any(each.status != "ok" for each in (*run.cases, *run.packages)) else "none found"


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
    asked = benchmark.options.model_dump(mode="json", include=_WHAT_IS_TIMED)
    candidates = [
        row.id for row in earlier if row.status == "succeeded" and asked.items() <= row.options.items()
    ]
    runs = ((each, api.get_results(each, caller, service)) for each in ([against] if against else candidates))
    against, baseline = next(((each, old) for each, old in runs if against or _alike(old, run)), (None, None))
    comparison = None
    if baseline:
        with suppress(InputError):  # One of the two has no timings.
            comparison = compare(baseline, run)
    return page(
        request,
        "benchmark.html",
        benchmark=benchmark,
        build=build,
        run=run,
        active=benchmark.status in ACTIVE,
        earlier=earlier,
        against=against,
        comparison=comparison,
        finding=comparison and _finding(comparison, benchmark, run),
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
