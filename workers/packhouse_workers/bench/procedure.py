"""The steps that a local run and a runner share."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from packhouse_shared.bench.arguments import Arguments, TensorSpec, format_arguments
from packhouse_shared.bench.cases import FLOAT_TYPES, Case
from packhouse_shared.bench.results import Measurement, Peak
from packhouse_shared.bench.schedule import Limits, left_out
from packhouse_workers.bench.session import Session

_RETRIES, _MOST_RETRIES = 2, 8
# How long retries may wait for a quiet core, in all: this share of the timing so far, or at least so long.
_PATIENCE_SHARE, _LEAST_PATIENCE_SECONDS = 0.25, 15.0
# A quick case is cheap to repeat. A slower one is tried again out of that patience, the slowest never.
_QUICK_SECONDS, _WORTH_RETRYING_SECONDS = 0.25, 10.0
_COPIED_ELEMENTS = 2**25
# Products grow until one takes this long, which is enough to reach the device's full speed.
_LONG_PRODUCT_US = 10_000


def time_case(session: Session, case: Case, limits: Limits) -> Measurement:
    most = limits.skip_slower_than_seconds
    result = session.run(case, timeout=min(most or math.inf, limits.timeout_seconds))
    if most and result.status == "failed" and result.seconds == most:
        # Longer than the limit, so that the next plan leaves it out without trying.
        return replace(left_out(f"stopped at the limit of {most:g} s"), seconds=2 * most)
    return result


def _is_quick(result: Measurement) -> bool:
    return (result.seconds or 0) < _QUICK_SECONDS


def worth_retrying(result: Measurement) -> bool:
    return result.noisy and (result.seconds or 0) < _WORTH_RETRYING_SECONDS


def retry_noisy(
    session: Session,
    cases: Mapping[int, Case],
    results: dict[int, Measurement],
    deadline: float = math.inf,
    least_patience: float = _LEAST_PATIENCE_SECONDS,
) -> None:
    """Noise comes in spells of seconds, so a later try waits for one to end. Changes `results` in place."""
    spent = sum(result.seconds or 0 for result in results.values())
    waiting_ends = min(deadline, time.monotonic() + max(least_patience, _PATIENCE_SHARE * spent))
    for attempt in range(_MOST_RETRIES):
        for index, case in cases.items():
            old, now = session.review(results[index]), time.monotonic()
            # A case that varies on a quiet core will not get better.
            is_hopeful = attempt < _RETRIES or session.was_contended(old)
            has_time = now < (deadline if attempt < _RETRIES and _is_quick(old) else waiting_ends)
            if worth_retrying(old) and is_hopeful and has_time:
                new = session.run(case, patience=max(waiting_ends - now, 0))
                if new.median_us and (not new.noisy or new.median_us < (old.median_us or math.inf)):
                    results[index] = replace(new, seconds=min(new.seconds or 0, old.seconds or 0))


def worth_confirming(session: Session, result: Measurement) -> bool:
    return session.device.kind == "cpu" and bool(result.median_us) and _is_quick(result)


def confirm(
    other: Session, cases: Mapping[int, Case], results: dict[int, Measurement], deadline: float = math.inf
) -> None:
    """Now and then an operator is slower for the whole life of one process. The faster of two stands."""
    for index, case in cases.items():
        if worth_confirming(other, old := results[index]) and time.monotonic() < deadline:
            new = other.run(case)
            if new.median_us and new.median_us < (old.median_us or math.inf) and (old.noisy or not new.noisy):
                results[index] = new


def _case(operator: str, *tensors: TensorSpec) -> Case:
    return Case(operator, format_arguments(Arguments(tensors, {})))


def measure_peak(session: Session, dtypes: Iterable[str]) -> Peak:
    peak, block = Peak(), TensorSpec((_COPIED_ELEMENTS,), "float32")
    copy = session.run(_case("aten.copy_.default", block, block))
    if copy.bytes and copy.samples_us:
        peak.gb_per_s = copy.bytes / min(copy.samples_us) / 1e3
    for dtype in sorted(set(dtypes) & set(FLOAT_TYPES)):
        for size in (256, 512, 1024, 2048, 4096, 8192):
            square = TensorSpec((size, size), dtype)
            product = session.run(_case("aten.mm.default", square, square))
            if not (product.flops and product.samples_us):
                break
            speed = product.flops / min(product.samples_us) / 1e3
            peak.gflop_per_s[dtype] = max(speed, peak.gflop_per_s.get(dtype, 0))
            if min(product.samples_us) > _LONG_PRODUCT_US:
                break
    return peak
