"""Calls something until its median time is known well enough."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packhouse_shared.bench.results import MAX_SAMPLES, Measurement, Method
from packhouse_shared.bench.sampling import estimate
from packhouse_workers.bench.devices import Action, Clock
from packhouse_workers.bench.probe import Probe

# Quick calls are made in bursts of about this long, and a burst's median is one sample.
_BURST_SECONDS = 2e-4
_MOST_IN_A_BURST = 100
# A call this slow averages over much noise by itself, so a few samples that agree are enough.
_SLOW_SECONDS = 0.03
# Such a case gets the time of so many calls, waiting included, but no more than this long.
_SLOW_CALLS, _SLOW_CASE_SECONDS = 10, 3.0
_READINGS_AROUND_A_SLOW_CALL = 200


@dataclass(frozen=True)
class Effort:
    warm_up_seconds: float = 5e-4
    enough_samples: int = 9
    fewest_samples: int = 3
    # After this long, sampling stops whatever the interval is.
    most_seconds: float = 0.03


class _Sample(NamedTuple):
    us: float
    # The slower of the probes before and after it.
    probe_us: float


class Sampler:
    def __init__(self, clock: Clock, precision: float, effort: Effort) -> None:
        self._clock, self._precision = clock, precision
        # An interval half as wide takes four times the samples.
        longer = max(1, Method.precision / precision) ** 2
        self._effort = replace(effort, most_seconds=effort.most_seconds * longer)
        self.probe = Probe(may_move=clock.alone) if clock.on_host else None

    def measure(self, call: Action, restore: Action | None, first_call_seconds: float) -> Measurement:
        """The caller has made the first call."""
        effort, clock = self._effort, self._clock
        if first_call_seconds >= _SLOW_SECONDS:
            # It may have been slow only for being the first.
            second = self._slow_sample(call, restore)
            if second.us >= _SLOW_SECONDS * 1e6:
                return self._measure_slow(call, restore, second)
        burst, taken = self._warm_up(call, restore), list[_Sample]()
        deadline, next_look = time.perf_counter() + effort.most_seconds, effort.enough_samples
        after = self._probe()
        while time.perf_counter() < deadline or self._is_too_little([sample for sample, _ in taken], burst):
            before, sample, after = after, statistics.median(clock.time(call, restore, burst)), self._probe()
            taken.append(_Sample(sample, max(before, after)))
            if len(taken) >= next_look:
                next_look += 1 + len(taken) // 8
                if self._is_enough([sample for sample, _ in self._quiet(taken)], effort.enough_samples):
                    break
        quiet = self._quiet(taken)
        undisturbed = len(quiet) >= min(effort.enough_samples, max(effort.fewest_samples, len(taken) // 2))
        return self._summary(quiet if undisturbed else taken, undisturbed)

    def _measure_slow(self, call: Action, restore: Action | None, first: _Sample) -> Measurement:
        """Until the last few quiet samples agree. Earlier ones may still have been growing the heap."""
        few, taken = self._effort.fewest_samples, [first]
        seconds = max(self._effort.most_seconds, min(_SLOW_CALLS * first.us / 1e6, _SLOW_CASE_SECONDS))
        deadline = time.perf_counter() + seconds - first.us / 1e6
        while True:
            left = min(deadline - time.perf_counter(), seconds - sum(each.us for each in taken) / 1e6)
            latest = self._quiet(taken)[-few:]
            if self._is_enough([each.us for each in latest], few if left > 0 else few - 1):
                return self._summary(latest, undisturbed=True)
            if left <= 0 and len(taken) >= few:
                break
            if self.probe:
                self.probe.find_quiet(left)
            taken.append(self._slow_sample(call, restore))
        quiet = self._quiet(taken)
        undisturbed = len(quiet) >= few - 1
        return self._summary(quiet[-max(few, len(quiet) // 2) :] if undisturbed else taken, undisturbed)

    def _slow_sample(self, call: Action, restore: Action | None) -> _Sample:
        before = self._settled_probe()
        (us,) = self._clock.time(call, restore, 1)
        return _Sample(us, max(before, self._settled_probe()))

    def _settled_probe(self) -> float:
        """Over a few milliseconds, as a long call leaves the caches cold and the clock lowered."""
        return statistics.median(self._probe() for _ in range(_READINGS_AROUND_A_SLOW_CALL))

    def _warm_up(self, call: Action, restore: Action | None) -> int:
        """Gives the number of calls in a burst."""
        end, seconds = time.perf_counter() + self._effort.warm_up_seconds, math.inf
        while (start := time.perf_counter()) < end or seconds == math.inf:
            self._clock.time(call, restore, 1)
            seconds = min(seconds, time.perf_counter() - start)
        return max(1, min(_MOST_IN_A_BURST, int(_BURST_SECONDS / seconds)))

    def _probe(self) -> float:
        return self.probe.read() if self.probe else 0.0

    def _quiet(self, taken: list[_Sample]) -> list[_Sample]:
        return [each for each in taken if not self.probe or self.probe.is_quiet(each.probe_us)]

    def _is_too_little(self, samples: Sequence[float], burst: int) -> bool:
        """On a busy machine, the time can run out while this process is not even running."""
        if len(samples) < self._effort.fewest_samples:
            return True
        measured_seconds = sum(samples) * burst / 1e6
        return len(samples) < self._effort.enough_samples and measured_seconds < self._effort.most_seconds

    def _is_enough(self, samples: Sequence[float], fewest: int) -> bool:
        return len(samples) >= MAX_SAMPLES or (
            len(samples) >= fewest and estimate(samples).error <= self._precision
        )

    def _summary(self, samples: Sequence[_Sample], undisturbed: bool) -> Measurement:
        kept = [round(each.us, 3) for each in samples[-MAX_SAMPLES:]]
        found = estimate(kept)
        return Measurement(
            status="ok",
            median_us=round(found.median, 4),
            low_us=found.low,
            high_us=found.high,
            spread=round(found.spread, 4),
            noisy=found.error > 2 * self._precision or not undisturbed,
            probe_us=statistics.median(each.probe_us for each in samples) or None,
            samples_us=kept,
        )
