import argparse
import json
import os
import random
import re
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks import sweeps
from benchmarks.sweeps.running import PASSED, SWEEPS, LeftOutError, run_case, sweep_named
from benchmarks.sweeps.stock import run_stock

Outcome = dict[str, str]
_LEFT_OUT = "left out"


def in_a_fork(work: Callable[[], Outcome], columns: list[str], seconds: int) -> Outcome:
    """A runtime that crashes takes only its own case with it."""
    with tempfile.TemporaryFile("w+") as answer:
        if not (child := os.fork()):
            try:
                signal.setitimer(signal.ITIMER_PROF, seconds)
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                try:
                    json.dump(work(), answer)
                except LeftOutError as reason:
                    json.dump({_LEFT_OUT: str(reason)[:200]}, answer)
                answer.flush()
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        ending = f"took over {seconds} s of CPU" if code == -signal.SIGPROF else f"ended with {code}"
        return json.loads(answer.read() or "null") or dict.fromkeys(columns, f"crashed: {ending}")


def report(outcomes: dict[str, Outcome], may_refuse: tuple[str, ...]) -> None:
    covered = {name: each for name, each in outcomes.items() if _LEFT_OUT not in each}
    print(f"{len(covered)} cases, and {len(outcomes) - len(covered)} left out")
    for column in dict.fromkeys(key for each in covered.values() for key in each):
        tried = {name: each[column] for name, each in covered.items() if column in each}
        causes = defaultdict(list)
        for name, outcome in tried.items():
            if outcome != PASSED and not (name.startswith(may_refuse) and outcome.startswith("refused")):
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

    work(sweep.SIMPLEST)  # Pays once for what is imported on first use.
    options.results.touch()
    outcomes = dict(map(json.loads, options.results.read_text().splitlines()))
    columns = ["stock coreml", "stock executorch"] if options.stock else options.formats
    for name in names:
        if name not in outcomes:
            outcomes[name] = in_a_fork(partial(work, name), columns, options.seconds)
            with options.results.open("a") as file:
                print(json.dumps([name, outcomes[name]]), file=file)
            print(name, *outcomes[name].values(), sep=" | ", file=sys.stderr, flush=True)
    report({name: outcomes[name] for name in names}, () if options.stock else sweep.MAY_REFUSE)


if __name__ == "__main__":
    main()
