"""Calls something until its median time is known well enough."""

import statistics
import time
from dataclasses import dataclass

from packhouse_shared.bench.results import MAX_SAMPLES, Measurement, Method
from packhouse_shared.bench.sampling import CONTENDED, estimate
from packhouse_workers.bench.devices import Action, Clock

# Quick calls are made in bursts of about this long, and a burst's median is one sample.
_BURST_SECONDS = 2e-4
_MOST_IN_A_BURST = 100
_NEEDS_NO_WARM_UP_SECONDS = 0.03


@dataclass(frozen=True)
class Effort:
    warm_up_seconds: float = 5e-4
    # An interval from fewer samples is believed only for slow calls, which average out noise by themselves.
    enough_samples: int = 9
    fewest_samples: int = 3
    # After this long, sampling stops whatever the interval is.
    most_seconds: float = 0.03


class Probe:
    """Times a fixed piece of work, which a shared core or a lowered clock slows as it does a call."""

    def __init__(self) -> None:
        self.best_us = min(self._read() for _ in range(100))

    @staticmethod
    def _read() -> float:
        times = []
        for _ in range(4):
            start = time.perf_counter_ns()
            sum(range(500))
            times.append(time.perf_counter_ns() - start)
        return sorted(times)[1] / 1e3

    def read(self) -> float:
        reading = self._read()
        self.best_us = min(self.best_us, reading)
        return reading

    def is_quiet(self, reading: float) -> bool:
        return reading <= CONTENDED * self.best_us


class Sampler:
    def __init__(self, clock: Clock, precision: float, effort: Effort | None = None) -> None:
        self._clock, self._precision = clock, precision
        # An interval half as wide takes four times the samples.
        self._effort = effort or Effort(
            most_seconds=Effort.most_seconds * max(1, Method.precision / precision) ** 2
        )
        self.probe = Probe() if clock.on_host else None

    def measure(self, call: Action, restore: Action | None, first_call_seconds: float) -> Measurement:
        """The caller has made the first call, which is all the warm-up that a slow one needs."""
        effort, burst = self._effort, self._warm_up(call, restore, first_call_seconds)
        taken: list[tuple[float, float]] = []
        deadline, after, next_look = (
            time.perf_counter() + effort.most_seconds,
            self._probe(),
            effort.enough_samples,
        )
        while True:
            before, sample, after = (
                after,
                statistics.median(self._clock.time(call, restore, burst)),
                self._probe(),
            )
            taken.append((sample, max(before, after)))
            if len(taken) >= effort.fewest_samples and time.perf_counter() > deadline:
                break
            if len(taken) >= next_look:
                next_look += 1 + len(taken) // 8
                quiet = self._quiet(taken)
                if len(quiet) >= MAX_SAMPLES or (
                    len(quiet) >= effort.enough_samples
                    and estimate([sample for sample, _ in quiet]).error <= self._precision
                ):
                    break
        return self._summary(taken)

    def _warm_up(self, call: Action, restore: Action | None, seconds: float) -> int:
        """Gives the number of calls in a burst."""
        if seconds < _NEEDS_NO_WARM_UP_SECONDS:
            end = time.perf_counter() + self._effort.warm_up_seconds
            while (start := time.perf_counter()) < end:
                self._clock.time(call, restore, 1)
                seconds = min(seconds, time.perf_counter() - start)
        return max(1, min(_MOST_IN_A_BURST, int(_BURST_SECONDS / seconds)))

    def _probe(self) -> float:
        return self.probe.read() if self.probe else 0.0

    def _quiet(self, taken: list[tuple[float, float]]) -> list[tuple[float, float]]:
        return [each for each in taken if not self.probe or self.probe.is_quiet(each[1])]

    def _summary(self, taken: list[tuple[float, float]]) -> Measurement:
        quiet = self._quiet(taken)
        undisturbed = len(quiet) >= min(self._effort.enough_samples, len(taken) // 2 + 1)
        samples, probes = zip(*(quiet if undisturbed else taken)[-MAX_SAMPLES:], strict=True)
        samples = tuple(round(sample, 3) for sample in samples)
        found = estimate(samples)
        return Measurement(
            status="ok",
            median_us=round(found.median, 4),
            low_us=found.low,
            high_us=found.high,
            spread=round(found.spread, 4),
            noisy=not undisturbed or found.error > 2 * self._precision,
            samples_us=list(samples),
            probe_us=statistics.median(probes) or None,
        )
