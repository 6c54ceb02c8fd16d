import argparse
import gc
import json
import os
import random
import re
import signal
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import torch

from benchmarks import sweeps
from benchmarks.sweeps.running import PASSED, SWEEPS, LeftOutError, run_case, sweep_named
from benchmarks.sweeps.stock import run_stock

Outcome = dict[str, str]
_LEFT_OUT = "left out"


def _start(work: Callable[[], Outcome], answer: IO[str], log: Path, seconds: int) -> int:
    if child := os.fork():
        return child
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(3 * seconds)
        written = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for stream in (1, 2):
            os.dup2(written, stream)
        try:
            json.dump(work(), answer)
        except LeftOutError as reason:
            json.dump({_LEFT_OUT: str(reason)[:200]}, answer)
        answer.flush()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def in_forks(
    work: Callable[[str], Outcome], names: list[str], options: argparse.Namespace
) -> Iterator[tuple[str, Outcome, float]]:
    """With each case's CPU time. A runtime that crashes takes only its own case with it."""
    waiting, running = names[::-1], dict[int, tuple[str, IO[str]]]()
    columns = ["stock coreml", "stock executorch"] if options.stock else options.formats
    while waiting or running:
        while waiting and len(running) < options.workers:
            name, answer = waiting.pop(), tempfile.TemporaryFile("w+")  # noqa: SIM115
            log = options.logs / f"{name}.log" if options.logs else Path(os.devnull)
            running[_start(partial(work, name), answer, log, options.seconds)] = name, answer
        child, status, usage = os.wait4(-1, 0)
        name, answer = running.pop(child)
        code = os.waitstatus_to_exitcode(status)
        ending = f"took over {options.seconds} s of CPU" if code == -signal.SIGPROF else f"ended with {code}"
        with answer:
            answer.seek(0)
            outcome = json.loads(answer.read() or "null") or dict.fromkeys(columns, f"crashed: {ending}")
        yield name, outcome, usage.ru_utime + usage.ru_stime


def is_right(name: str, outcome: str, may_refuse: tuple[str, ...]) -> bool:
    return outcome == PASSED or (name.startswith(may_refuse) and outcome.startswith("refused"))


def report(outcomes: dict[str, Outcome], may_refuse: tuple[str, ...]) -> None:
    covered = {name: each for name, each in outcomes.items() if _LEFT_OUT not in each}
    print(f"{len(covered)} cases, and {len(outcomes) - len(covered)} left out")
    for column in dict.fromkeys(key for each in covered.values() for key in each):
        tried = {name: each[column] for name, each in covered.items() if column in each}
        causes = defaultdict(list)
        for name, outcome in tried.items():
            if not is_right(name, outcome, may_refuse):
                causes[re.sub(r"\(.*|[\d.]+ dB.*| at .*", "", outcome, flags=re.S)[:140]].append(name)
        right = len(tried) - sum(map(len, causes.values()))
        print(f"\n{column}: {right} of {len(tried)}, {right / len(tried):.1%}")
        for cause, names in sorted(causes.items(), key=lambda pair: -len(pair[1])):
            print(f"- {cause}: {', '.join(names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=sweeps.__doc__)
    parser.add_argument("sweep", choices=SWEEPS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--formats", nargs="+", default=["coreml", "executorch"])
    parser.add_argument("--sample", type=int, help="only this many, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=300, help="of CPU for one case")
    parser.add_argument("--results", type=Path, default=Path(os.devnull))
    parser.add_argument("--again", action="store_true", help="also run what failed in the results file")
    parser.add_argument("--logs", type=Path, help="a folder for what each case prints")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only-repair", action="store_true", help="write and verify no package")
    parser.add_argument("--stock", action="store_true", help="try the makers' converters instead")
    options = parser.parse_args()
    torch.set_num_threads(1)  # A fork has no thread pool.
    sweep = sweep_named(options.sweep)
    names = options.names or random.Random(options.seed).sample(every := sweep.names(), len(every))
    names = names[: options.sample]

    def work(name: str) -> Outcome:
        if options.stock:
            return run_stock(*sweep.make(name))
        return run_case(sweep, name, options.formats, options.only_repair)

    options.results.touch()
    outcomes = {name: each for name, each, *_ in map(json.loads, options.results.read_text().splitlines())}
    may_refuse = () if options.stock else sweep.MAY_REFUSE

    def has_failed(name: str) -> bool:
        found = outcomes[name]
        return _LEFT_OUT not in found and not all(is_right(name, each, may_refuse) for each in found.values())

    if due := [name for name in names if name not in outcomes or (options.again and has_failed(name))]:
        gc.disable()
        work(sweep.SIMPLEST)  # Pays once for what is imported on first use.
        # Or each fork would visit, and so copy, all those objects.
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    for name, outcome, seconds in in_forks(work, due, options):
        outcomes[name] = outcome
        with options.results.open("a") as file:
            print(json.dumps([name, outcome, round(seconds, 1)]), file=file)
        print(name, *outcome.values(), sep=" | ", file=sys.stderr, flush=True)
    report({name: outcomes[name] for name in names}, may_refuse)


if __name__ == "__main__":
    main()
