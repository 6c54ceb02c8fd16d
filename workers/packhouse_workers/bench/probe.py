"""Tells when something else is using this thread's core, and gets away from it."""

import os
import random
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress

from packhouse_shared.bench.sampling import CONTENDED

_CORES_TRIED = 4
_PAUSE_SECONDS = 0.01


class Probe:
    """Times a fixed piece of work, which a shared core or a lowered clock slows as it does a call."""

    def __init__(self, may_move: bool = False) -> None:
        """`may_move` is for work on one thread, which any core can do."""
        self._may_move = may_move and sys.platform == "linux"
        self.best_us = min(self._read() for _ in self._cores() for _ in range(100))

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

    def find_quiet(self, seconds: float = 0.0) -> None:
        """Looks for a quiet core for so long, and at least once."""
        deadline = time.monotonic() + seconds
        while True:
            with closing(self._cores()) as cores:
                # The first reading after a move finds the caches cold.
                if any(self.is_quiet(min(self.read(), self.read())) for _ in cores):
                    return
            if time.monotonic() > deadline:
                return
            time.sleep(_PAUSE_SECONDS)

    def _cores(self) -> Generator[None, None, None]:
        """Stops on this core, then on a few others. The thread stays where it last stopped."""
        yield
        if not self._may_move:
            return
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):
            try:
                for core in random.sample(sorted(allowed), min(len(allowed), _CORES_TRIED)):
                    os.sched_setaffinity(0, {core})
                    yield
            finally:
                os.sched_setaffinity(0, allowed)
