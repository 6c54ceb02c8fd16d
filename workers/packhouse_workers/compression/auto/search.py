"""Finds the smallest recipe on the frontier that is accurate enough, by measuring a few."""

import math
from collections.abc import Callable

from packhouse_workers.compression.auto.frontier import Frontier, Point
from packhouse_workers.compression.auto.judge import Verdict

_MOST_TRIALS = 10
_CLOSE_ENOUGH_DB = 0.2


class Search:
    def __init__(self, frontier: Frontier, try_out: Callable[[Point], Verdict]) -> None:
        self.frontier = frontier
        self.trials: dict[int, Verdict] = {}
        self._try_out = try_out

    def verdict(self, index: int) -> Verdict:
        if index not in self.trials:
            self.trials[index] = self._try_out(self.frontier[index])
        return self.trials[index]

    def smallest_accurate(self) -> int:
        """The most accurate recipe, if none is enough."""
        predicted = self.frontier.predicted_db
        failed, passed = -1, len(self.frontier) - 1
        # At 0 dB the predicted error is just what the gates tolerate.
        index = min(self.frontier.nearest(0), passed - 1)
        for _ in range(_MOST_TRIALS):
            if passed - failed <= 1 or (
                failed >= 0 and predicted[passed] - predicted[failed] < _CLOSE_ENOUGH_DB
            ):
                break
            verdict = self.verdict(index)
            failed, passed = (failed, index) if verdict.is_enough else (index, passed)
            if verdict.is_enough and verdict.spare_db < _CLOSE_ENOUGH_DB:
                break
            # A decibel predicted is about a decibel measured. Other gates give no such hint.
            if math.isfinite(verdict.spare_db) and (verdict.is_enough or verdict.spare_db < 0):
                index = self.frontier.nearest(predicted[index] - verdict.spare_db + _CLOSE_ENOUGH_DB / 2)
            if not failed < index < passed:
                index = (failed + passed) // 2
        return passed
