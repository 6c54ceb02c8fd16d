"""Tables of a benchmark's results, and of a comparison."""

from collections import Counter
from collections.abc import Sequence

from packhouse.bench.compare import Change, Comparison
from packhouse.cli.output import printable
from packhouse.cli.terminal import console, print_table
from packhouse_shared.bench.results import CaseResult, PackageResult, Run, Total
from packhouse_shared.units import size_text, time_text

_TEXT_COLUMNS = {"operator", "args", "model", "package", "reason", "status", "name", "verdict", "placement"}


def _duration(us: float | None) -> str:
    return time_text(us) if us else "-"


def _rate(rate: float | None, share: float | None) -> str:
    return "-" if rate is None else f"{rate:,.1f}" + ("" if share is None else f" ({share:.0%})")


def _show(title: str, columns: str, rows: Sequence[Sequence[str]], top: int | None) -> None:
    if not rows:
        return
    shown = rows[:top]
    more = f" (first {len(shown)} of {len(rows):,}; see --top and --json)" if len(shown) < len(rows) else ""
    console().print(f"\n{printable(title)}{more}", style="bold")
    names = columns.split("|")
    print_table(names, shown, figures=set(names) - _TEXT_COLUMNS)


def _one_line(reason: str | None) -> str:
    return " ".join((reason or "").split())


def _args(args: str | None) -> str:
    text = args or ""
    if text.endswith("), {})"):
        text = text[2:].removesuffix("), {})").removesuffix(",")
    return text if len(text) <= 90 else text[:87] + "..."


def _totals(totals: Sequence[Total]) -> list[list[str]]:
    whole = sum(total.total_us for total in totals)
    return [
        [
            each.name,
            _duration(each.total_us),
            f"{each.total_us / whole:.1%}",
            f"{each.timed_calls:,} of {each.calls:,}",
        ]
        for each in totals
        if each.total_us
    ]


def _timed(case: CaseResult) -> list[str]:
    return [
        case.operator,
        _args(case.args),
        f"{case.count:,}",
        _duration(case.median_us),
        f"{case.spread or 0:.1%}" + (" noisy" if case.noisy else ""),
        _rate(case.gb_per_s, case.share_of_peak_bandwidth),
        _rate(case.gflop_per_s, case.share_of_peak_flops),
    ]


def _package(result: PackageResult) -> list[str]:
    check = result.verification
    psnr = "" if not check or check.psnr_db is None else f", {check.psnr_db:.1f} dB"
    return [
        result.label + (f" on {result.runner}" if result.runner else ""),
        _duration(result.median_us) + (" noisy" if result.noisy else ""),
        *(_duration(ms and ms * 1e3) for ms in (result.cold_load_ms, result.warm_load_ms)),
        size_text(result.peak_memory_bytes or 0),
        ("passed" if check.passed else "FAILED") + psnr if check else "unchecked",
    ]


def print_run(run: Run, top: int) -> None:
    timed = sorted(
        (case for case in run.cases if case.median_us), key=lambda case: -case.count * (case.median_us or 0)
    )
    columns = "operator|args|calls|median|spread|GB/s (of peak)|GFLOP/s (of peak)"
    _show("Cases, by total time", columns, list(map(_timed, timed)), top)
    _show("Operators", "operator|total|share|calls timed", _totals(run.totals.operators), top)
    _show("Models", "model|total|share|calls timed", _totals(run.totals.models), top)
    planned = [
        [case.operator, _args(case.args), f"{case.count:,}"] for case in run.cases if case.status == "planned"
    ]
    _show("Planned", "operator|args|calls", planned, top)
    for status in ("skipped", "failed"):
        rows = [
            [case.operator, _args(case.args), _one_line(case.reason)]
            for case in run.cases
            if case.status == status
        ]
        _show(status.capitalize(), "operator|args|reason", rows, top)

    columns = "package|latency|cold load|warm load|peak memory|outputs"
    _show("Packages", columns, [_package(each) for each in run.packages if each.median_us], None)
    rows = [
        [
            each.label,
            *(
                f"{rate:,.1f}" if rate else "-"
                for rate in (each.prompt_tokens_per_second, each.tokens_per_second)
            ),
        ]
        for each in run.packages
        if each.tokens_per_second
    ]
    _show("Tokens a second", "package|prompt|decoding", rows, None)
    for each in run.packages:
        rows = [
            [op.operator, str(op.calls), _duration(op.total_us), f"{op.share or 0:.1%}", op.placement or "-"]
            for op in each.operators
        ]
        _show(f"Operators of {each.label}", "operator|calls|time|share|placement", rows, top)
    rows = [[each.label, each.status, _one_line(each.reason)] for each in run.packages if each.status != "ok"]
    rows += [
        [each.label, "failed", _one_line(why)]
        for each in run.packages
        if each.verification
        for why in each.verification.problems
    ]
    _show("Packages that were not measured, or are wrong", "package|status|reason", rows, None)

    if run.cases:
        counts: Counter[str] = Counter(case.status for case in run.cases)
        notes = {
            "noisy": sum(case.noisy for case in run.cases),
            "reused": sum(case.reused for case in run.cases),
        }
        summary = ", ".join(f"{count:,} {name}" for name, count in {**counts, **notes}.items() if count)
        calls = sum(case.count for case in run.cases)
        print(
            f"\n{len(run.cases):,} cases of {len(run.totals.operators)} operators, {calls:,} calls: {summary}"
        )
    if timed:
        print(printable(f"{run.device}, {run.method.mode}, {run.method.cache} cache"))


def _change(change: Change) -> list[str]:
    ratio = "-" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    bounds = f"{change.low - 1:+.0%} to {change.high - 1:+.0%}" if change.low and change.high else "-"
    name = f"{change.name} {_args(change.args)}".strip()
    return [name, _duration(change.before_us), _duration(change.after_us), ratio, bounds, change.verdict]


def print_comparison(comparison: Comparison, top: int) -> None:
    sections = {
        "Models": comparison.models,
        "Operators": comparison.operators,
        "Packages": comparison.packages,
        "Cases that changed": [
            each for each in comparison.cases if each.verdict not in ("unchanged", "unclear")
        ],
    }
    for title, changes in sections.items():
        _show(title, "name|before|after|change|range|verdict", list(map(_change, changes)), top)
    verdicts = Counter(change.verdict for change in (*comparison.cases, *comparison.packages))
    print("\n" + ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items()))
    for warning in comparison.warnings:
        print(printable(f"warning: {warning}"))
