"""For every size, the recipe with the least predicted error: a knapsack with one pick from each layer."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.auto.subject import Recipe, Subject
from packhouse_workers.compression.weights import Weight

_SIZE_STEPS = 8192
# Gradients tell of small errors. Past this share of the weight, as at 2 bits, the harm grows much faster.
_LINEAR_UP_TO = 0.2


@dataclass(frozen=True)
class Option:
    scheme: Scheme
    size_bytes: int
    error: float


def list_options(subject: Subject, offered: Mapping[str, Sequence[Scheme]]) -> dict[str, list[Option]]:
    """What each scheme would cost each layer, in bytes and in the outputs' squared error.

    A layer that isn't `offered` schemes gets all that the format has.
    """
    storage, sensitivities = subject.storage, subject.sensitivities()
    by_name: dict[str, list[Weight]] = defaultdict(list)
    stored_again: set[Weight] = set()
    for weights in subject.weights:
        earlier = set(by_name)
        for weight in weights:
            by_name[weight.name].append(weight)
            if weight.name in earlier:  # Methods share what they both use.
                stored_again.add(weight)

    def option(weights: list[Weight], scheme: Scheme) -> Option:
        size, error = 0, 0.0
        for weight in weights:
            fitted, sensitivity = storage.fitted(weight, scheme), sensitivities[weight]
            stored = storage.encode(weight, fitted)
            size += 0 if weight in stored_again else stored.size_bytes
            difference = stored.expanded() - weight.tensor.float()
            relative = float(difference.norm() / weight.tensor.float().norm().clamp(min=1e-30))
            error += sensitivity.of(difference) * (1 + (relative / _LINEAR_UP_TO) ** 4)
            error += sensitivity.inputs if fitted.kind == "int" else 0
        return Option(scheme, size, error if math.isfinite(error) else 1e30)

    options = {}
    for name, weights in by_name.items():
        schemes = offered.get(name) or [storage.fitted(weights[0], each) for each in storage.choices()]
        options[name] = [option(weights, scheme) for scheme in dict.fromkeys(schemes)]
    return options


@dataclass(frozen=True)
class Point:
    recipe: Recipe
    size_bytes: int
    # What each layer is predicted to add to the outputs' squared error.
    errors: dict[str, float]

    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(map(str, self.recipe.values())).items()))


class Frontier(Sequence[Point]):
    """From the smallest recipe to the most accurate."""

    def __init__(self, options: Mapping[str, Sequence[Option]]) -> None:
        self._options = options
        extras = {name: np.array([each.size_bytes for each in own]) for name, own in options.items()}
        extras = {name: sizes - sizes.min() for name, sizes in extras.items()}
        unit = max(sum(sizes.max() for sizes in extras.values()) / _SIZE_STEPS, 1)
        self._steps = {name: np.ceil(sizes / unit).astype(int) for name, sizes in extras.items()}
        length = sum(steps.max() for steps in self._steps.values()) + 1
        least, self._picks = np.zeros(length), {}
        for name, own in options.items():
            totals = np.full((len(own), length), np.inf)
            for row, each, steps in zip(totals, own, self._steps[name], strict=True):
                row[steps:] = least[: length - steps] + each.error
            least, self._picks[name] = totals.min(0), totals.argmin(0).astype(np.uint8)
        self._budgets = np.flatnonzero(np.diff(least, prepend=np.inf) < 0)
        # Rises along the frontier. Only differences mean anything.
        self.predicted_db = -10 * np.log10(least[self._budgets] + 1e-300)

    def __len__(self) -> int:
        return len(self._budgets)

    def __getitem__(self, index: int) -> Point:  # type: ignore[override]
        budget, picked = self._budgets[index], {}
        for name in reversed(self._picks):
            pick = self._picks[name][budget]
            picked[name] = self._options[name][pick]
            budget -= self._steps[name][pick]
        recipe = {name: picked[name].scheme for name in self._options}
        errors = {name: each.error for name, each in picked.items()}
        return Point(recipe, sum(each.size_bytes for each in picked.values()), errors)

    def largest_within(self, size_bytes: int) -> int:
        """The first point, if none fits."""
        return next(
            (index for index in reversed(range(len(self))) if self[index].size_bytes <= size_bytes), 0
        )

    def nearest(self, predicted_db: float) -> int:
        return min(int(np.searchsorted(self.predicted_db, predicted_db)), len(self) - 1)
