"""Decides which cases to time, in what order, and how many to hand to a runner at once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packhouse_shared.bench.arguments import parse_arguments
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Measurement, Method
from packhouse_shared.bench.work import guess_call_seconds
from packhouse_shared.errors import InputError

DEFAULT_TIMEOUT_SECONDS = 600.0
MAX_BATCH = 200
_BATCH_SECONDS = 2.0
_UNITS = {"h": 3600, "m": 60, "min": 60, "s": 1, "sec": 1, "": 1, "ms": 1e-3}
# What a case costs besides its calls, and how many calls it takes, with building its tensors.
_FIXED_SECONDS = {"eager": 0.01, "compile": 5.0}
_CALLS = 8


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `1.5s`, `10m` or `1h30m`."""
    typed = text.strip().lower()
    part = r"(\d{1,9}(?:\.\d{1,9})?)\s*(ms|min|sec|[hms]|$)\s*"
    if len(typed) < 50 and re.fullmatch(f"(?:{part})+", typed):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, typed))
        if seconds > 0:
            return seconds
    raise InputError(f"{text!r} is not a length of time; write it like 100s, 10m or 1h30m")


@dataclass(frozen=True)
class Limits:
    budget_seconds: float | None = None
    skip_slower_than_seconds: float | None = None
    # A case that takes this long has hung, and fails.
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    # Whether to time again what has been timed before.
    fresh: bool = False


@dataclass
class Plan:
    """Cases go by their index. Each is either settled, or to be timed."""

    settled: dict[int, Measurement] = field(default_factory=dict)
    # The seconds that each should take. The longest is first; under a budget, the most worth its time.
    expected: dict[int, float] = field(default_factory=dict)
    # Those that the budget left out, in case time remains.
    reserve: dict[int, float] = field(default_factory=dict)


def make_plan(
    cases: Sequence[Case], known: Mapping[str, Measurement], device: str, method: Method, limits: Limits
) -> Plan:
    """`known` has the last measurement of cases on this device, by their keys."""
    plan, call_seconds = Plan(), []
    for index, case in enumerate(cases):
        last = known.get(case.key)
        if last and last.median_us:
            call = last.median_us / 1e6
        else:
            call = guess_call_seconds(case.operator, parse_arguments(case.args), device)
        call_seconds.append(call)
        seconds = (last and last.seconds) or _FIXED_SECONDS[method.mode] + _CALLS * call
        if last and last.reusable and not limits.fresh:
            plan.settled[index] = replace(last, reused=True)
        elif (most := limits.skip_slower_than_seconds) and seconds > most:
            plan.settled[index] = left_out(f"expected to take {seconds:.3g} s, over the limit of {most:g} s")
        else:
            plan.expected[index] = seconds
    if limits.budget_seconds is None:
        plan.expected = dict(sorted(plan.expected.items(), key=lambda item: -item[1]))
    else:
        _keep_within(limits.budget_seconds, plan, _coverage(cases, call_seconds))
    return plan


def left_out(reason: str) -> Measurement:
    return Measurement(status="skipped", reason=f"left out: {reason}")


def out_of_time() -> Measurement:
    return left_out("over the budget, as earlier cases took longer than expected")


def _coverage(cases: Sequence[Case], call_seconds: Sequence[float]) -> list[float]:
    """Each case's share of a model's time, averaged over models: a small one counts as much as a large."""
    totals: dict[str, float] = defaultdict(float)
    for case, call in zip(cases, call_seconds, strict=True):
        for model, count in case.models.items():
            totals[model] += count * call
    return [
        sum(count * call / totals[model] for model, count in case.models.items() if count) / len(totals)
        for case, call in zip(cases, call_seconds, strict=True)
    ]


def _keep_within(budget: float, plan: Plan, coverage: Sequence[float]) -> None:
    wanted, plan.expected, left = plan.expected, {}, budget
    for index, seconds in sorted(wanted.items(), key=lambda item: -coverage[item[0]] / item[1]):
        if seconds <= left:
            plan.expected[index] = seconds
            left -= seconds
        else:
            plan.reserve[index] = seconds
            share = f"{100 * coverage[index]:.2g}% of the models' time"
            plan.settled[index] = left_out(f"over the budget; it needs {seconds:.3g} s and covers {share}")


def batch_size(expected: Iterable[float], remaining_seconds: float, runners: int) -> int:
    """How many of the waiting cases, longest first, go to a free runner.

    Batches spare round trips, and shrink toward the end so that runners finish together.
    """
    room = min(_BATCH_SECONDS, remaining_seconds / (4 * runners))
    count = 0
    for seconds in expected:
        room -= seconds
        if count == MAX_BATCH or (count and room < 0):
            break
        count += 1
    return count
