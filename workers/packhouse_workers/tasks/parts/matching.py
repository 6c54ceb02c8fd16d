"""Pairs what a package finds, such as entities or boxes, with what the source finds."""

from collections.abc import Callable
from statistics import fmean

from packhouse_shared.task_file import Answer
from packhouse_workers.tasks.protocol import Observed


def found_figures(
    observed: Observed, key: str, likeness: Callable[[Answer, Answer], float], sure: float
) -> tuple[float | None, float | None]:
    """The share of all finds that have a partner, and the mean difference between partners' scores.

    A likeness of 0 rules a pair out. A find without a partner counts only if it scores `sure` or more.
    """
    differences, alone = [], 0
    for case, answer in observed:
        left = list(answer[key])
        for true in sorted(case.truth[key], key=lambda each: -each["score"]):
            partner = max(left, key=lambda each: likeness(true, each), default=None)
            if partner and likeness(true, partner):
                left.remove(partner)
                differences.append(abs(true["score"] - partner["score"]))
            else:
                alone += true["score"] >= sure
        alone += sum(each["score"] >= sure for each in left)
    if not differences:
        return (0.0 if alone else None), None
    return 2 * len(differences) / (2 * len(differences) + alone), fmean(differences)
