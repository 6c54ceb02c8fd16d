"""What a set of timings says about their median. Nothing here assumes that they are normally distributed."""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

# A probe this much slower than its best means that something else is using the core.
CONTENDED = 1.25


class Estimate(NamedTuple):
    median: float
    low: float
    high: float
    # The interquartile range, as a share of the median.
    spread: float

    @property
    def error(self) -> float:
        return (self.high - self.low) / 2 / self.median


@cache
def _outside(count: int) -> int:
    """How many of the sorted samples lie below the median's 95% interval. Under nine samples, none do."""
    tail, rank = 0, 0
    while (tail := tail + math.comb(count, rank)) * 40 <= 2**count:
        rank += 1
    return max(0, rank - 1)


def estimate(samples: Sequence[float]) -> Estimate:
    ordered = sorted(samples)
    median, outside, quarter = statistics.median(ordered), _outside(len(ordered)), len(ordered) // 4
    return Estimate(
        median, ordered[outside], ordered[-1 - outside], (ordered[-1 - quarter] - ordered[quarter]) / median
    )
