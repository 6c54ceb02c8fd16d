"""How often a comparison cries wolf, and how often it finds a slow-down of 20%.

    python benchmarks/operator_timing_noise.py RUNS TABLE... [any options of `packhouse bench`]

Each run is a `packhouse bench --fresh` of its own, and every ordered pair of them is compared.
"""

import copy
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from packhouse.bench.compare import compare
from packhouse.bench.export import read_run

SLOWER = 1.2
FOLDS = 5


def measure(arguments, file):
    command = [sys.executable, "-m", "packhouse", "bench", *arguments, "--fresh", "--json"]
    with file.open("w") as output:
        subprocess.run(
            command, stdout=output, check=True, env=os.environ | {"PACKHOUSE_CACHE_DIR": str(file.parent)}
        )
    return read_run(file)


def planted(run, chosen):
    """The run's own samples, noise and all, with those of the chosen cases made longer."""
    run = copy.deepcopy(run)
    slowed = [case for index, case in enumerate(run.cases) if chosen(index, case)]
    for case in slowed:
        case.samples_us = [sample * SLOWER for sample in case.samples_us]
        case.median_us, case.low_us, case.high_us = (
            us * SLOWER for us in (case.median_us, case.low_us, case.high_us)
        )
    return run, {(case.operator, case.args) for case in slowed}


def regressed(changes):
    return {(change.name, change.args) for change in changes if change.verdict == "regressed"}


def report(runs):
    pairs, count = list(itertools.permutations(runs, 2)), len(runs[0].cases)
    operators = sorted({case.operator for case in runs[0].cases})
    false_alarms, found, found_operators = [], 0, 0
    for before, after in pairs:
        false_alarms.append(len(regressed(compare(before, after).cases)))
        for fold in range(FOLDS):
            slower, slowed = planted(after, lambda index, _, fold=fold: index % FOLDS == fold)
            found += len(regressed(compare(before, slower).cases) & slowed)
        for operator in operators:
            slower, _ = planted(after, lambda _, case, operator=operator: case.operator == operator)
            found_operators += (operator, None) in regressed(compare(before, slower).operators)
    tried = count * len(pairs)
    print(f"{runs[0].device}, load average {os.getloadavg()[0]:.1f}")
    noisy = [sum(case.noisy for case in run.cases) for run in runs]
    print(f"{len(pairs)} pairs of {count} cases; noisy in each run: {noisy}")
    print(f"same code, flagged: {sum(false_alarms) / tried:.2%}, at most {max(false_alarms)} in a pair")
    print(f"a case slowed, found: {found / tried:.1%}")
    print(f"an operator slowed, found: {found_operators / len(operators) / len(pairs):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report([measure(sys.argv[2:], Path(folder, f"{number}.json")) for number in range(int(sys.argv[1]))])
