"""Says whether a trial on the calibration samples is likely to pass the gates on the others."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packhouse_shared.config import Gates
from packhouse_shared.figures import FIGURES
from packhouse_shared.manifest import GateResult, OutputComparison, TaskVerification, Verification
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.verify.compare import Comparison
from packhouse_workers.verify.gates import PSNR_GATE, psnr_limit, value_gates
from packhouse_workers.verify.measure import Measurement

# The chance, by the spread among the calibration samples, that the worst of the others still passes.
_CONFIDENCE = 0.8
# Biases were fitted to these very samples, which flatters them the more, the fewer they are.
_LEAST_MARGIN_DB, _MARGIN_OF_ONE_DB = 0.4, 4.0
# How much of the error that another gate allows a trial may use.
_ALLOWANCE = 0.7
# Disagreements are few, so their count varies more.
_ALLOWANCE_OF_AGREEMENT = 0.5
# A task's figures come from fewer samples than will verify it.
_TASK_MARGIN_DB = 3.0
# A first attempt has about even odds, as a second can follow it.
_LAST_ATTEMPT_ODDS = 10

# The PSNR that the worst of so many other samples is likely to reach.
WorstCase = Callable[[Comparison, int], float]


@dataclass(frozen=True)
class Verdict:
    outputs: list[OutputComparison]
    # Decibels to spare on the worst output, once the margin is taken off.
    spare_db: float
    meets_other_gates: bool

    @property
    def is_enough(self) -> bool:
        return self.spare_db >= 0 and self.meets_other_gates

    @property
    def psnr_db(self) -> float | None:
        return min((each.psnr_db for each in self.outputs if each.psnr_db is not None), default=None)


def judge(
    measurements: Sequence[Measurement], gates: Gates, index: CaptureIndex, worst_db: WorstCase | None = None
) -> Verdict:
    worst_db = worst_db or _worst_of_fitted
    outputs = [output for each in measurements for output in each.outputs]
    comparisons = [comparison for each in measurements for comparison in each.comparisons]
    if any(output.problem for output in outputs):
        return Verdict(outputs, -math.inf, False)
    task = measurements[0].task
    is_real = not index.is_stock and any(info.real for infos in index.samples.values() for info in infos)
    found = Verification(
        passed=False, psnr_db=None, level="emulated", inputs="real" if is_real else "generated", samples=0,
        outputs=outputs, task=task,
    )  # fmt: skip
    results = value_gates(found, gates, bool(index.labels))
    spares = _spares_of_task(task, gates) if task else {}
    spare = min(spares.values(), default=math.inf)
    for output, comparison in zip(outputs, comparisons, strict=True):
        if output.psnr_db is not None and any(each.name == PSNR_GATE for each in results):
            others = sum(not info.calibration for info in index.samples[output.method])
            spare = min(spare, worst_db(comparison, others) - psnr_limit(output, gates))
    rest = (each for each in results if each.name != PSNR_GATE and each.name not in spares)
    return Verdict(outputs, spare, all(_has_room(each, outputs) for each in rest))


def _spares_of_task(task: TaskVerification, gates: Gates) -> dict[str, float]:
    """In decibels, by gate, for the figures that grow in step with a small error."""
    spares = {}
    for name, value in task.figures.items():
        figure, limit = FIGURES[name], FIGURES[name].limit(gates)
        if figure.gate and value is not None and limit is not None and (figure.is_error or name == "cosine"):
            error, allowed = (x if figure.is_error else math.sqrt(max(1 - x, 0)) for x in (value, limit))
            spares[figure.gate] = 20 * math.log10(max(allowed, 1e-12) / max(error, 1e-12)) - _TASK_MARGIN_DB
    return spares


def worst_of_unseen(comparison: Comparison, count: int, *, is_last_attempt: bool) -> float:
    """For a trial that was not fitted to its samples. Their worst third shows how the tail falls."""
    *largest, edge = sorted(comparison.errors, reverse=True)[: len(comparison.errors) // 3 + 1]
    if not any(largest):
        return _worst_of_fitted(comparison, count)
    rarity = max(count / len(comparison.errors), 1) * (_LAST_ATTEMPT_ODDS if is_last_attempt else 1)
    worst = largest[0] + (statistics.fmean(largest) - edge) * math.log(rarity)
    return 20 * math.log10(comparison.peak / worst) - _LEAST_MARGIN_DB


def _worst_of_fitted(comparison: Comparison, count: int) -> float:
    scores = [20 * math.log10(comparison.peak / error) for error in comparison.errors if error]
    if not scores:
        return math.inf
    deviations = statistics.NormalDist().inv_cdf(_CONFIDENCE ** (1 / max(count, 1)))
    spread = statistics.stdev(scores) if len(scores) > 1 else 0
    margin = _LEAST_MARGIN_DB + _MARGIN_OF_ONE_DB / len(scores)
    return min(min(scores), statistics.fmean(scores) - deviations * spread) - margin


def _has_room(result: GateResult, outputs: Sequence[OutputComparison]) -> bool:
    if result.value is None or result.limit is None:
        return True  # No recipe changes that; verification reports it.
    if result.name == "min_accuracy":
        # These samples may be harder than the others, and no recipe beats the model itself.
        return result.passed or all((each.accuracy or 0) >= (each.source_accuracy or 0) for each in outputs)
    if result.name.startswith("max"):
        return result.value <= result.limit * _ALLOWANCE
    allowance = _ALLOWANCE_OF_AGREEMENT if result.name.endswith("agreement") else _ALLOWANCE
    return 1 - result.value <= (1 - result.limit) * allowance
