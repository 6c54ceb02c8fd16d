"""Replays a table of task durations on 2 to 32 runners, through the server's own plan and batches.

    python benchmarks/operator_timing_schedule.py DURATIONS

The table has rows of `| seconds | file | test |`. A row that it repeats counts once.
"""

import heapq
import random
import re
import sys
from collections import deque
from pathlib import Path

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Measurement, Method
from packhouse_shared.bench.schedule import Limits, batch_size, make_plan
from packhouse_shared.text import read_text

# What a lease and its report cost.
ROUND_TRIP_SECONDS = 0.05


def read_durations(path):
    rows = re.findall(r"^\|\s*(\d+(?:\.\d+)?)\s*\|([^|]+)\|([^|]+)\|", read_text(path), re.MULTILINE)
    # In order of name, as the table's own order would make any rule look like longest first.
    return [float(row[0]) for row in sorted(set(rows), key=lambda row: row[::-1])]


def leased(durations, remembered, runners):
    cases = [Case("aten.task.default", f"(({index},), {{}})", {"all": 1}) for index in range(len(durations))]
    known = {
        case.key: Measurement(status="ok", median_us=seconds * 1e6, seconds=seconds)
        for case, seconds in zip(cases, remembered, strict=True)
    }
    waiting = deque(make_plan(cases, known, "cpu", Method(), Limits(fresh=True)).expected.items())
    free_at = [0.0] * runners
    while waiting:
        expected = [seconds for _, seconds in waiting]
        batch = [waiting.popleft()[0] for _ in range(batch_size(expected, sum(expected), runners))]
        heapq.heapreplace(free_at, free_at[0] + ROUND_TRIP_SECONDS + sum(durations[index] for index in batch))
    return max(free_at)


def main():
    durations = read_durations(Path(sys.argv[1]))
    noise = random.Random(0)
    rough = [seconds * noise.uniform(0.8, 1.2) for seconds in durations]
    print(f"{len(durations)} tasks, {sum(durations):,.0f} s in all, the longest {max(durations):,.0f} s")
    print("runners  lower bound  packhouse  with estimates 20% off  round-robin")
    for runners in range(2, 33):
        bound = max(sum(durations) / runners, max(durations))
        ends = [leased(durations, each, runners) for each in (durations, rough)]
        ends.append(max(sum(durations[first::runners]) for first in range(runners)))
        over = [f"{end / bound - 1:+.2%}" for end in ends]
        print(f"{runners:7}  {bound:9,.0f} s  {over[0]:>9}  {over[1]:>22}  {over[2]:>11}")


if __name__ == "__main__":
    main()
