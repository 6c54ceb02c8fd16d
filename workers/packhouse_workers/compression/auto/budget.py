"""Chooses a recipe by the target's gates, and records how it was found."""

from collections import Counter
from functools import partial
from math import inf

from packhouse_shared.config import Gates, Target
from packhouse_shared.details import Candidate, RecipeKeys
from packhouse_workers.compression.apply import note_calibration
from packhouse_workers.compression.auto.frontier import Frontier, Point, list_options
from packhouse_workers.compression.auto.judge import Verdict, judge, worst_of_unseen
from packhouse_workers.compression.auto.search import Search
from packhouse_workers.compression.auto.subject import Recipe, Subject
from packhouse_workers.compression.overrides import check_overrides, overridden
from packhouse_workers.compression.record import largest_shares
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.sandbox import progress

# How much further a second attempt goes, after the first missed on the samples that it had not seen.
_RETRY_DB = 3.0
# Only a conversion tells the exact size.
_MOST_CONVERSIONS = 4


class Budget:
    """Making one runs the search. With `is_cautious`, it aims further above the gates."""

    def __init__(
        self, subject: Subject, target: Target, gates: Gates, capture: SavedCapture, is_cautious: bool
    ) -> None:
        self._subject, self._limit, self._capture = subject, gates.max_size, capture
        progress(message="measuring each layer's sensitivity")
        names = [weight.name for each in subject.weights for weight in each]
        check_overrides(target.overrides, names)
        fixed = {name: [scheme] for name, scheme in overridden(target.overrides, names).items()}
        self._options = list_options(subject, fixed)
        frontier = Frontier(self._options)
        worst_db = partial(worst_of_unseen, is_last_attempt=is_cautious) if subject.judges_on_unseen else None

        def try_out(point: Point) -> Verdict:
            progress(message=f"trying a recipe with {point.size_bytes / 1e6:.3g} MB of weights")
            return judge(subject.measure(point.recipe), gates, capture.index, worst_db)

        self._search = Search(frontier, try_out)
        self._wanted = len(frontier) - 1
        if gates.max_size is None or gates.limits_accuracy:
            self._wanted = self._search.smallest_accurate()
            if is_cautious:
                self._wanted = frontier.nearest(frontier.predicted_db[self._wanted] + _RETRY_DB)
        self._other_bytes, self._conversions = subject.other_bytes(), 0
        self._chosen = self._fitting()

    def _fitting(self) -> int:
        if self._limit is None:
            return self._wanted
        return min(self._wanted, self._search.frontier.largest_within(self._limit - self._other_bytes))

    def recipe(self) -> RecipeKeys:
        keys = _as_config(self._search.frontier[self._chosen].recipe, self._subject.corrects_bias)
        if self._subject.corrects_rounding:
            keys["correct_rounding"] = True
        return keys

    def settles_for(self, size_bytes: int) -> bool:
        """Is told what the recipe's package weighs. If that is too much, `recipe` gives a smaller one."""
        self._other_bytes = size_bytes - self._search.frontier[self._chosen].size_bytes
        self._conversions += 1
        fits = self._limit is None or size_bytes <= self._limit
        if fits or self._chosen == 0 or self._conversions == _MOST_CONVERSIONS:
            return True
        self._chosen = self._fitting()
        return False

    def explained(self, converted: Converted) -> Converted:
        search, chosen = self._search, self._chosen
        search.verdict(chosen)
        for method in self._capture.methods:
            note_calibration(self._capture, method, converted)
        converted.warnings += _shortfalls(search, chosen, self._wanted, self._other_bytes, self._limit)
        converted.details["recipe"] = self.recipe()
        converted.details["candidates"] = _candidates(search, chosen, self._other_bytes)
        converted.details["error_shares"] = largest_shares(search.frontier[chosen].errors)
        converted.plain_schemes = self._plain_schemes()
        return converted

    def _plain_schemes(self) -> list[str]:
        """What to fall back on: int8 and no compression, or the most exact that `max_size` allows."""
        storage, sizes = self._subject.storage, {}
        weights = {weight.name: weight for each in self._subject.weights for weight in each}
        for scheme in storage.choices():
            sizes[str(scheme)] = self._other_bytes + sum(
                next((x for x in own if x.scheme == storage.fitted(weights[name], scheme)), own[0]).size_bytes
                for name, own in self._options.items()
            )
        fitting = [
            name for name in sorted(sizes, key=sizes.__getitem__) if sizes[name] <= (self._limit or inf)
        ]
        return [name for name in fitting if name in ("int8", "none")] or fitting[:-3:-1]


def _as_config(recipe: Recipe, corrects_bias: bool) -> RecipeKeys:
    usual = Counter(map(str, recipe.values())).most_common(1)[0][0] if recipe else "none"
    overrides = {name: str(scheme) for name, scheme in recipe.items() if str(scheme) != usual}
    # An override also covers the layers inside the one that it names.
    overrides |= {name: str(recipe[name]) for name in overridden(overrides, recipe)}
    return {"compression": usual, "overrides": overrides, "correct_bias": corrects_bias}


def _candidates(search: Search, chosen: int, other_bytes: int) -> list[Candidate]:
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


def _shortfalls(search: Search, chosen: int, wanted: int, other_bytes: int, limit: int | None) -> list[str]:
    """Where nothing fits, how near the best came."""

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
