"""Mends a named scheme that missed its gates: by the corrections, then by a few layers one step up."""

import math
from dataclasses import dataclass, field

from packhouse_shared.config import Gates, Target
from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_shared.details import RecipeKeys
from packhouse_shared.errors import Cause
from packhouse_workers.compression.apply import requested_schemes
from packhouse_workers.compression.auto.frontier import Option, list_options
from packhouse_workers.compression.auto.graphs import Graphs
from packhouse_workers.compression.auto.judge import judge, worst_of_unseen
from packhouse_workers.compression.auto.subject import Recipe
from packhouse_workers.compression.overrides import overridden
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.sandbox import progress
from packhouse_workers.verify.compare import Comparison

# Past these, a package would no longer be what its scheme's name promises.
_MOST_WIDENED = 8
_MOST_GROWTH = 0.15
_NAMED = 3


@dataclass
class Mended:
    keys: RecipeKeys = field(default_factory=lambda: RecipeKeys())
    # With exact weights, fp16 meets the gates.
    half_is_enough: bool = False
    # For the failure, should the package still miss.
    causes: list[Cause] = field(default_factory=list)


def mend(subject: Graphs, target: Target, gates: Gates, capture: SavedCapture, ledger: Ledger) -> Mended:
    weights = [weight for each in subject.weights for weight in each]
    recipe = {weight.name: scheme for weight, scheme in requested_schemes(target, weights).items()}

    def is_enough(trial: Recipe) -> bool:
        worst_db = _worst_db if subject.judges_on_unseen else None
        return judge(subject.measure(trial), gates, capture.index, worst_db).is_enough

    progress(message="finding what the compression loses")
    exact, corrections_suffice = dict.fromkeys(recipe, Scheme()), is_enough(recipe)
    mended = Mended(half_is_enough=corrections_suffice or is_enough(exact))
    if not mended.half_is_enough and subject.in_half:
        subject.in_half = False
        corrections_suffice = is_enough(recipe)
    if not recipe or not (mended.half_is_enough or corrections_suffice or is_enough(exact)):
        return mended
    mended.keys["correct_bias"], mended.keys["correct_rounding"] = True, subject.corrects_rounding
    ledger.note("correct-weights", "bias and rounding" if subject.corrects_rounding else "bias")
    if corrections_suffice:
        return mended

    # The last trial left the weights exact, which their sensitivities need.
    offered = {name: [scheme, _step_up(scheme)] for name, scheme in recipe.items()}
    options = list_options(subject, offered)
    mended.causes = [_main_cause(target, options)]
    # The user's own choices stay.
    free = options.keys() - overridden(target.overrides, recipe).keys()
    size = sum(own[0].size_bytes for own in options.values())
    room = min(_MOST_GROWTH * size, (gates.max_size or math.inf) - subject.other_bytes() - size)
    worst = _worst_layers(options, free, room) if ledger.allows("widen-layers") else []
    count = 1
    while count < len(worst) and not is_enough(recipe | {name: offered[name][1] for name in worst[:count]}):
        count *= 2
    for name in worst[:count]:
        recipe[name] = offered[name][1]
        ledger.note("widen-layers", f"{name} to {recipe[name]}")
    # An override also covers the layers inside the one that it names.
    covered = overridden(dict.fromkeys(worst[:count], "none"), recipe)
    mended.keys["overrides"] = target.overrides | {name: str(recipe[name]) for name in covered}
    return mended


def _worst_db(comparison: Comparison, count: int) -> float:
    return worst_of_unseen(comparison, count, is_last_attempt=True)


def _step_up(scheme: Scheme) -> Scheme:
    """To one that every format has."""
    is_narrow = scheme.kind in ("int", "palette") and (scheme.bits < 8 or scheme.pruned)
    return parse_scheme("int8") if is_narrow else Scheme()


def _worst_layers(options: dict[str, list[Option]], free: set[str], room: float) -> list[str]:
    """By the error that each saves for a byte."""
    gains = {name: own[0].error - own[-1].error for name, own in options.items() if name in free}
    costs = {name: max(options[name][-1].size_bytes - options[name][0].size_bytes, 1) for name in gains}
    chosen: list[str] = []
    # A small layer is a bargain only if it matters at all.
    least = sum(gains.values()) / max(len(gains), 1) / 2
    for name in sorted(gains, key=lambda name: (-gains[name] / costs[name], name)):
        if gains[name] > max(least, 0) and costs[name] <= room and len(chosen) < _MOST_WIDENED:
            chosen.append(name)
            room -= costs[name]
    return chosen


def _main_cause(target: Target, options: dict[str, list[Option]]) -> Cause:
    errors = {name: own[0].error for name, own in options.items()}
    worst, total = sorted(errors, key=lambda name: -errors[name])[:_NAMED], sum(errors.values()) or 1
    shares = ", ".join(f"{name} ({errors[name] / total:.0%})" for name in worst)
    wider = _step_up(parse_scheme(target.compression))
    return Cause(
        f"compression is the main cause: exact weights pass. Most of its error enters at {shares}",
        hint="`compression: auto`" + ("" if wider == Scheme() else f", or `compression: {wider}`"),
    )
