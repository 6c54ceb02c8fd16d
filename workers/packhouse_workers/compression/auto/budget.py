"""Chooses a recipe by the target's gates, converts it, and records how it was found."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from packhouse_shared.hashing import size_of
from packhouse_workers.compression.apply import note_calibration
from packhouse_workers.compression.auto.frontier import Frontier, Point, list_options
from packhouse_workers.compression.auto.graphs import can_correct_rounding, judges_on_unseen
from packhouse_workers.compression.auto.judge import Verdict, judge, worst_of_unseen
from packhouse_workers.compression.auto.search import Search
from packhouse_workers.compression.auto.subject import Recipe, Subject
from packhouse_workers.compression.overrides import check_overrides, overridden
from packhouse_workers.compression.record import largest_shares
from packhouse_workers.formats.protocol import Conversion, Converted
from packhouse_workers.sandbox import progress

# How much further a second attempt goes, after the first missed on the samples that it had not seen.
_RETRY_DB = 3.0
# Only a conversion tells the exact size.
_MOST_CONVERSIONS = 4


def convert_to_budget(
    job: Conversion,
    subject: Subject,
    convert: Callable[[Conversion], Converted],
    *,
    corrects_bias: bool = True,
) -> Converted:
    gates = job.config.gates_for(job.target)
    progress(message="measuring each layer's sensitivity")
    names = [weight.name for each in subject.weights for weight in each]
    check_overrides(job.target.overrides, names)
    frontier = Frontier(list_options(subject, overridden(job.target.overrides, names)))

    is_unseen = corrects_bias and judges_on_unseen(job)
    worst_db = partial(worst_of_unseen, is_last_attempt=job.diagnose) if is_unseen else None

    def try_out(point: Point) -> Verdict:
        progress(message=f"trying a recipe with {point.size_bytes / 1e6:.3g} MB of weights")
        return judge(subject.measure(point.recipe), gates, job.capture.index, worst_db)

    search = Search(frontier, try_out)
    wanted = len(frontier) - 1
    if gates.max_size is None or gates.limits_accuracy:
        wanted = search.smallest_accurate()
        if job.diagnose:
            wanted = frontier.nearest(frontier.predicted_db[wanted] + _RETRY_DB)

    other_bytes = subject.other_bytes()
    for attempt in range(_MOST_CONVERSIONS):
        index = (
            wanted
            if gates.max_size is None
            else min(wanted, frontier.largest_within(gates.max_size - other_bytes))
        )
        recipe = _as_config(frontier[index].recipe, corrects_bias)
        if corrects_bias and can_correct_rounding(job):
            recipe["correct_rounding"] = True
        if attempt:
            shutil.rmtree(job.path) if job.path.is_dir() else job.path.unlink()
        converted = convert(dataclasses.replace(job, target=job.target.model_copy(update=recipe)))
        size = size_of(job.path)
        other_bytes = size - frontier[index].size_bytes
        if gates.max_size is None or size <= gates.max_size or index == 0:
            break

    search.verdict(index)
    for method in job.capture.methods:
        note_calibration(job, method, converted)
    converted.warnings += _shortfalls(search, index, wanted, other_bytes, job)
    converted.details |= {"recipe": recipe, "candidates": _candidates(search, index, other_bytes)}
    converted.details["error_shares"] = largest_shares(frontier[index].errors)
    return converted


def _as_config(recipe: Recipe, corrects_bias: bool) -> dict[str, Any]:
    """The keys of a target that gives the same package."""
    usual = Counter(map(str, recipe.values())).most_common(1)[0][0] if recipe else "none"
    overrides = {name: str(scheme) for name, scheme in recipe.items() if str(scheme) != usual}
    # An override also covers the layers inside the one that it names.
    overrides |= {name: str(recipe[name]) for name in overridden(overrides, recipe)}
    return {"compression": usual, "overrides": overrides, "correct_bias": corrects_bias}


def _candidates(search: Search, chosen: int, other_bytes: int) -> list[dict[str, Any]]:
    return [
        {
            "size_bytes": search.frontier[index].size_bytes + other_bytes,
            "psnr_db": verdict.psnr_db,
            "top1_agreement": verdict.outputs[0].top_agreement(1),
            "accurate_enough": verdict.is_enough,
            "chosen": index == chosen,
            "layers": search.frontier[index].counts(),
        }
        for index, verdict in sorted(search.trials.items())
    ]


def _shortfalls(search: Search, chosen: int, wanted: int, other_bytes: int, job: Conversion) -> list[str]:
    """Where nothing fits, how near the best came."""
    limit = job.config.gates_for(job.target).max_size

    def described(index: int) -> str:
        psnr_db = search.verdict(index).psnr_db
        reached = "" if psnr_db is None else f" and reached {psnr_db:.1f} dB on the calibration samples"
        return f"has {search.frontier[index].size_bytes + other_bytes:,} bytes{reached}"

    if limit is not None and search.frontier[chosen].size_bytes + other_bytes > limit:
        return [f"no recipe fits in {limit:,} bytes: the smallest {described(0)}"]
    if search.verdict(chosen).is_enough:
        return []
    if chosen == len(search.frontier) - 1:
        return [f"no recipe meets the accuracy gates with a margin: the most accurate {described(chosen)}"]
    if chosen == wanted:
        return []
    needed = search.smallest_accurate() if wanted not in search.trials else wanted
    return [
        f"no recipe within max_size meets the accuracy gates with a margin: the best {described(chosen)}; "
        f"the nearest to them {described(needed)}"
    ]
