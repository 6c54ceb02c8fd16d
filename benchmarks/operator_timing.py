"""Adaptive timing against a fixed 25 ms warm-up and 100 ms for each row, in one run.

    python benchmarks/operator_timing.py TABLE... [--device cuda --cache cold] [--dtype float32 --threads 1]

It needs only torch, and can be run from a checkout where packhouse is not installed.
"""

import argparse
import math
import os
import statistics
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_SECONDS, SAMPLING_SECONDS = 0.025, 0.1


def fixed(timer, case):
    """With the same tensors and the same clock as the adaptive timing has."""
    from packhouse_shared.bench.arguments import parse_arguments
    from packhouse_workers.bench.operators import resolve

    built = timer.build(*resolve(case.operator, parse_arguments(case.args)))
    call, restore = built.bound(), built.restorer()
    start, warmed = time.perf_counter(), 0
    while time.perf_counter() < start + WARM_UP_SECONDS:
        warmed += len(timer.clock.time(call, restore, 1))
    each = (time.perf_counter() - start) / warmed
    count, end, times = max(1, int(0.002 / each)), time.perf_counter() + SAMPLING_SECONDS, []
    while time.perf_counter() < end:
        times += timer.clock.time(call, restore, count)
    return statistics.median(times)


def time_fixed(timer, cases):
    start = time.perf_counter()
    medians = [[fixed(timer, case) for _ in range(case.calls)][0] for case in cases]  # noqa: RUF015
    return time.perf_counter() - start, medians


def time_adaptive(session, other, cases):
    from packhouse_workers.bench.procedure import confirm, retry_noisy

    start = time.perf_counter()
    results = {index: session.run(case) for index, case in enumerate(cases)}
    retry_noisy(session, dict(enumerate(cases)), results)
    confirm(other, dict(enumerate(cases)), results)
    return time.perf_counter() - start, list(results.values())


def differences(first, second):
    gaps = sorted(abs(b / a - 1) for a, b in zip(first, second, strict=True))
    high = gaps[math.ceil(0.95 * len(gaps)) - 1]
    return f"{statistics.median(gaps):.1%} (median), {high:.1%} (95th percentile)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", default="warm", choices=["warm", "cold"])
    parser.add_argument("--dtype")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--repeat-fixed", action="store_true", help="also show how well it agrees with itself"
    )
    given = parser.parse_args()

    import torch

    from packhouse.bench.files import read_cases
    from packhouse_shared.bench.cases import with_float_type
    from packhouse_shared.bench.results import Method
    from packhouse_workers.bench.session import Session, Setup
    from packhouse_workers.bench.timing import Timer

    cases = read_cases(given.tables)
    cases = with_float_type(cases, given.dtype) if given.dtype else cases
    torch.set_num_threads(given.threads or torch.get_num_threads())
    setup = Setup(given.device, Method(cache=given.cache), given.threads)
    timer = Timer(setup.device, setup.method)
    with Session(setup) as session, Session(setup) as other:
        # Neither side pays for starting up, or for loading the device's libraries.
        timer.run(cases[0].operator, cases[0].args)
        session.run(cases[0])
        other.run(cases[0])
        fixed_seconds, expected = time_fixed(timer, cases)
        seconds, results = time_adaptive(session, other, cases)
    if unmeasured := [result.reason for result in results if not result.median_us]:
        sys.exit(f"{len(unmeasured)} cases were not timed: {unmeasured[0]}")
    print(f"{timer.description}, {given.cache} cache, load average {os.getloadavg()[0]:.1f}")
    print(f"fixed:    {fixed_seconds:.2f} s for {sum(case.calls for case in cases)} rows")
    print(
        f"adaptive: {seconds:.2f} s for {len(cases)} cases, {sum(result.noisy for result in results)} noisy"
    )
    print(f"ratio:    {fixed_seconds / seconds:.1f}")
    print(f"medians differ by {differences(expected, [result.median_us for result in results])}")
    if given.repeat_fixed:
        print(f"two fixed runs differ by {differences(expected, time_fixed(timer, cases)[1])}")


if __name__ == "__main__":
    sys.path[:0] = folders = [str(ROOT / name) for name in ("services", "shared", "workers")]
    from packhouse_workers.bench.session import STEADY_ALLOCATOR

    if not STEADY_ALLOCATOR.items() <= os.environ.items():
        # Both sides get the allocator settings of the timing process, which are read at start.
        environment = os.environ | STEADY_ALLOCATOR | {"PYTHONPATH": os.pathsep.join(folders)}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    main()
