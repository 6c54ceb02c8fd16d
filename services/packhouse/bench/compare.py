"""Says what became slower between two runs, by more than noise explains.

Differences are taken between logarithms. One counts when it passes the threshold, and also 2.5 standard
errors after allowing for how much busier the core was. The error is the larger of what the medians' own
intervals say, and how the cases' ratios scatter, which shows noise from run to run that no single run can.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

from packhouse_shared.bench.results import CaseResult, Measurement, Run
from packhouse_shared.errors import InputError

DEFAULT_THRESHOLD = 0.10
_STANDARD_ERRORS = 2.5
# A busy neighbour slows some operators more than it slows the probe.
_PROBE_WEIGHT = 1.5
# The scatter to assume where there are too few cases to read it from, for each quality of result.
_ASSUMED_SCATTER = {"quiet": 0.02, "unprobed": 0.04, "noisy": 0.10}
_ENOUGH_FOR_SCATTER = 8

Verdict = Literal["regressed", "improved", "unchanged", "unclear", "broken", "added", "removed"]


@dataclass
class Change:
    kind: Literal["model", "operator", "case", "package"]
    name: str
    verdict: Verdict
    before_us: float | None
    after_us: float | None
    ratio: float | None = None
    # The range in which the ratio could lie, given the noise.
    low: float | None = None
    high: float | None = None
    args: str | None = None


@dataclass
class Comparison:
    threshold: float
    warnings: list[str] = field(default_factory=list)
    models: list[Change] = field(default_factory=list)
    operators: list[Change] = field(default_factory=list)
    packages: list[Change] = field(default_factory=list)
    cases: list[Change] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [*self.models, *self.operators, *self.packages, *self.cases]

    @property
    def passed(self) -> bool:
        return not any(change.verdict in ("regressed", "broken") for change in self.changes)


@dataclass
class _Pair:
    before: Measurement | None
    after: Measurement | None
    scatter: float = 0.0

    @property
    def times(self) -> tuple[float, float]:
        return (self.before and self.before.median_us) or 0.0, (self.after and self.after.median_us) or 0.0

    @property
    def sides(self) -> list[Measurement]:
        return [side for side in (self.before, self.after) if side and side.median_us]

    @property
    def noisy(self) -> bool:
        return any(side.noisy for side in self.sides)

    @property
    def quality(self) -> str:
        return "noisy" if self.noisy else "quiet" if all(side.probe_us for side in self.sides) else "unprobed"

    @property
    def repeated(self) -> bool:
        """Whether both runs hold one and the same measurement."""
        return len(self.sides) == 2 and self.sides[1].reused and self.times[0] == self.times[1]

    @property
    def error(self) -> float:
        own = (
            math.log(side.high_us / side.low_us) / 4 for side in self.sides if side.high_us and side.low_us
        )
        return 0.0 if self.repeated else max(self.scatter, math.hypot(*own))

    @property
    def drift(self) -> float:
        """How much of a slow-down the state of the machine could explain; negative for a speed-up."""
        probes = [side.probe_us for side in self.sides if side.probe_us]
        weight = _PROBE_WEIGHT if self.noisy else 1.0
        return weight * math.log(probes[1] / probes[0]) if len(probes) == 2 else 0.0


def compare(before: Run, after: Run, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    old, new = ({(case.operator, case.args): case for case in run.cases} for run in (before, after))
    pairs = {key: _Pair(old.get(key), new.get(key)) for key in old | new}
    old_packages, new_packages = ({each.label: each for each in run.packages} for run in (before, after))
    packages = {
        name: _Pair(old_packages.get(name), new_packages.get(name)) for name in old_packages | new_packages
    }
    if not all(any(pair.times[side] for pair in (*pairs.values(), *packages.values())) for side in (0, 1)):
        raise InputError("both runs need timings; one made with `--plan` or `--check` has none")
    for group in (pairs, packages):
        _read_scatter(list(group.values()))

    result = Comparison(threshold, _warnings(before, after, list(pairs.values())))
    result.cases = _ranked(_single("case", *key, pair, threshold) for key, pair in pairs.items())
    result.packages = _ranked(
        _single("package", name, None, pair, threshold) for name, pair in packages.items()
    )
    result.models = _grouped("model", pairs.values(), lambda case: case.models, threshold)
    result.operators = _grouped(
        "operator", pairs.values(), lambda case: {case.operator: case.count}, threshold
    )
    return result


def _read_scatter(pairs: Sequence[_Pair]) -> None:
    for quality, scatter in _ASSUMED_SCATTER.items():
        alike = [pair for pair in pairs if pair.quality == quality]
        shifts = [
            math.log(each.times[1] / each.times[0]) for each in alike if all(each.times) and not each.repeated
        ]
        if len(shifts) >= _ENOUGH_FOR_SCATTER:
            scatter = _scatter(shifts[:: 1 + len(shifts) // 400])
        for pair in alike:
            pair.scatter = scatter


def _scatter(shifts: Sequence[float]) -> float:
    """A standard deviation of the cases that did not truly change, if they are at least half of all."""

    def qn(values: Sequence[float]) -> float:  # Rousseeuw and Croux's estimator
        return 2.2219 * statistics.quantiles([abs(a - b) for a, b in combinations(values, 2)], n=4)[0]

    rough, middle = qn(shifts), statistics.median_low(shifts)
    usual = [shift for shift in shifts if abs(shift - middle) <= _STANDARD_ERRORS * rough]
    return qn(usual) if len(usual) >= _ENOUGH_FOR_SCATTER else rough


def _judge(change: Change, error: float, drift: float, threshold: float) -> Change:
    if not (change.before_us and change.after_us):
        return change
    change.ratio, margin = change.after_us / change.before_us, _STANDARD_ERRORS * error
    change.low = change.ratio * math.exp(-margin - max(drift, 0))
    change.high = change.ratio * math.exp(margin - min(drift, 0))
    if change.ratio > 1 + threshold:
        change.verdict = "regressed" if change.low > 1 else "unclear"
    elif change.ratio < 1 / (1 + threshold):
        change.verdict = "improved" if change.high < 1 else "unclear"
    else:
        change.verdict = "unchanged"
    return change


def _single(
    kind: Literal["case", "package"], name: str, args: str | None, pair: _Pair, threshold: float
) -> Change:
    before, after = pair.times
    verdict: Verdict = "added" if pair.before is None else "removed" if pair.after is None else "unclear"
    if before and pair.after and pair.after.status == "failed":
        verdict = "broken"
    change = Change(kind, name, verdict, before or None, after or None, args=args)
    return _judge(change, pair.error, pair.drift, threshold)


def _grouped(
    kind: Literal["model", "operator"],
    pairs: Iterable[_Pair],
    counts: Callable[[CaseResult], dict[str, int]],
    threshold: float,
) -> list[Change]:
    """Each run's total has its own cases and counts. A case that either run left untimed is in neither."""
    parts: dict[str, list[tuple[float, float, _Pair]]] = defaultdict(list)
    for pair in pairs:
        if any(side and not side.median_us for side in (pair.before, pair.after)):
            continue
        old, new = (
            counts(side) if isinstance(side, CaseResult) else {} for side in (pair.before, pair.after)
        )
        for name in old | new:
            parts[name].append((old.get(name, 0) * pair.times[0], new.get(name, 0) * pair.times[1], pair))
    changes = []
    for name, uses in parts.items():
        before, after = sum(use[0] for use in uses), sum(use[1] for use in uses)
        weights = [((old_us + new_us) / (before + after or 1), pair) for old_us, new_us, pair in uses]
        # Cases timed one after another share their noise, so errors are averaged, not added in quadrature.
        error = sum(weight * pair.error for weight, pair in weights)
        drift = sum(weight * pair.drift for weight, pair in weights)
        change = Change(kind, name, "removed" if before else "added", before or None, after or None)
        changes.append(_judge(change, error, drift, threshold))
    return _ranked(changes)


def _ranked(changes: Iterable[Change]) -> list[Change]:
    first = {"broken": 0, "regressed": 1}
    return sorted(
        changes, key=lambda change: (first.get(change.verdict, 2), -(change.ratio or 0), change.name)
    )


def _warnings(before: Run, after: Run, pairs: Sequence[_Pair]) -> list[str]:
    warnings = []
    if before.device != after.device:
        warnings.append(f"the devices differ: {before.device}, then {after.device}")
    if before.method != after.method:
        warnings.append(f"the methods differ: {before.method}, then {after.method}")
    if repeated := sum(pair.repeated for pair in pairs):
        warnings.append(
            f"{repeated:,} cases hold the same measurement in both runs; `--fresh` times them again"
        )
    if noisy := sum(pair.noisy for pair in pairs):
        warnings.append(f"{noisy:,} of {len(pairs):,} cases are noisy, so only a large change shows in them")
    return warnings
