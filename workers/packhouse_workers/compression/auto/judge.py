"""Says whether a trial on the calibration samples is likely to pass the gates on the others."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from packhouse_shared.config import Gates
from packhouse_shared.manifest import GateResult, OutputComparison
from packhouse_workers.capture.folder import CaptureIndex
from packhouse_workers.verify.compare import Comparison
from packhouse_workers.verify.gates import PSNR_GATE, accuracy_gates, class_gates, psnr_limit
from packhouse_workers.verify.measure import Measurement

# The chance, by the spread among the calibration samples, that the worst of the others still passes.
_CONFIDENCE = 0.8
# Biases were fitted to these very samples, which flatters them the more, the fewer they are.
_LEAST_MARGIN_DB, _MARGIN_OF_ONE_DB = 0.4, 4.0
# How much of the error that another gate allows a trial may use.
_ALLOWANCE = 0.7
# Disagreements are few, so their count varies more.
_ALLOWANCE_OF_AGREEMENT = 0.5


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
    measurements: Sequence[Measurement], gates: Gates, index: CaptureIndex, unseen: bool = False
) -> Verdict:
    """With `unseen`, nothing in the trial was fitted to the samples that it ran on."""
    outputs = [output for each in measurements for output in each.outputs]
    comparisons = [comparison for each in measurements for comparison in each.comparisons]
    if any(output.problem for output in outputs):
        return Verdict(outputs, -math.inf, False)
    spare = math.inf
    for output, comparison in zip(outputs, comparisons, strict=True):
        if output.psnr_db is not None:
            others = sum(not info.calibration for info in index.samples[output.method])
            spare = min(spare, _likely_worst_db(comparison, others, unseen) - psnr_limit(output, gates))

    is_real = any(info.real for infos in index.samples.values() for info in infos)
    results = accuracy_gates(outputs, gates) + class_gates(outputs, gates, index.is_classifier and is_real)
    return Verdict(
        outputs, spare, all(_has_room(each, outputs) for each in results if each.name != PSNR_GATE)
    )


def _likely_worst_db(comparison: Comparison, count: int, unseen: bool) -> float:
    scores = [20 * math.log10(comparison.peak / error) for error in comparison.errors if error]
    if not scores:
        return math.inf
    if unseen and len(scores) > 2:
        # The lowest third shows how the tail falls. The margin is that the package learns from more.
        *lowest, edge = sorted(scores)[: len(scores) // 3 + 1]
        return lowest[0] - (edge - statistics.fmean(lowest)) * math.log(max(count / len(scores), 1))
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
