"""Calls something until its median time is known well enough."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packhouse_shared.bench.results import MAX_SAMPLES, Measurement, Method
from packhouse_shared.bench.sampling import estimate
from packhouse_workers.bench.devices import Action, Clock
from packhouse_workers.bench.probe import Probe

# Quick calls are made in bursts of about this long, and a burst's median is one sample.
_BURST_SECONDS = 2e-4
_MOST_IN_A_BURST = 100
# A call this slow is warm after one try, and too long to drop its samples for a busy core.
_SLOW_SECONDS = 0.03
_READINGS_AFTER_A_SLOW_CALL = 200


@dataclass(frozen=True)
class Effort:
    warm_up_seconds: float = 5e-4
    enough_samples: int = 9
    fewest_samples: int = 3
    # After this long, sampling stops whatever the interval is.
    most_seconds: float = 0.03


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
        seconds = first_call_seconds
        if seconds >= _SLOW_SECONDS:
            # It may have been slow only for being the first.
            seconds = (second := clock.time(call, restore, 1)[0]) / 1e6
            if seconds >= _SLOW_SECONDS:
                return self._measure_slow(call, restore, [second])
        burst, taken = self._warm_up(call, restore), list[tuple[float, float]]()
        deadline, next_look = time.perf_counter() + effort.most_seconds, effort.enough_samples
        after = self._probe()
        while time.perf_counter() < deadline or self._is_too_little([sample for sample, _ in taken], burst):
            before, sample, after = after, statistics.median(clock.time(call, restore, burst)), self._probe()
            taken.append((sample, max(before, after)))
            if len(taken) >= next_look:
                next_look += 1 + len(taken) // 8
                if self._is_enough([sample for sample, _ in self._quiet(taken)], effort.enough_samples):
                    break
        quiet = self._quiet(taken)
        undisturbed = len(quiet) >= min(effort.enough_samples, max(effort.fewest_samples, len(taken) // 2))
        samples, probes = zip(*(quiet if undisturbed else taken), strict=True)
        result = self._summary(samples)
        result.noisy |= not undisturbed
        result.probe_us = statistics.median(probes) or None
        return result

    def _measure_slow(self, call: Action, restore: Action | None, samples: list[float]) -> Measurement:
        """Each such call averages over much noise by itself, so a few that agree are enough."""
        effort, probes = self._effort, [self._settled_probe()]
        while not self._is_enough(samples, effort.fewest_samples - 1):
            if len(samples) >= effort.fewest_samples and sum(samples) / 1e6 > effort.most_seconds:
                break
            samples += self._clock.time(call, restore, 1)
            probes.append(self._settled_probe())
        result = self._summary(samples)
        result.probe_us = statistics.fmean(probes) or None
        return result

    def _settled_probe(self) -> float:
        """Over a few milliseconds, as a long call leaves the caches cold and the clock lowered."""
        return statistics.median(self._probe() for _ in range(_READINGS_AFTER_A_SLOW_CALL))

    def _warm_up(self, call: Action, restore: Action | None) -> int:
        """Gives the number of calls in a burst."""
        end, seconds = time.perf_counter() + self._effort.warm_up_seconds, math.inf
        while (start := time.perf_counter()) < end or seconds == math.inf:
            self._clock.time(call, restore, 1)
            seconds = min(seconds, time.perf_counter() - start)
        return max(1, min(_MOST_IN_A_BURST, int(_BURST_SECONDS / seconds)))

    def _probe(self) -> float:
        return self.probe.read() if self.probe else 0.0

    def _quiet(self, taken: list[tuple[float, float]]) -> list[tuple[float, float]]:
        return [each for each in taken if not self.probe or self.probe.is_quiet(each[1])]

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

    def _summary(self, samples: Sequence[float]) -> Measurement:
        kept = [round(sample, 3) for sample in samples[-MAX_SAMPLES:]]
        found = estimate(kept)
        return Measurement(
            status="ok",
            median_us=round(found.median, 4),
            low_us=found.low,
            high_us=found.high,
            spread=round(found.spread, 4),
            noisy=found.error > 2 * self._precision,
            samples_us=kept,
        )
