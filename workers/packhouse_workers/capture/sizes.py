"""Chooses the sizes at which a method with flexible inputs is captured and verified."""

from collections import Counter

from packhouse_shared.interface import Dimension, Range
from packhouse_workers.sources.model import InputSpec

Shapes = dict[str, list[int]]


def _choices(dimension: Range | list[int]) -> list[int]:
    """A size to capture at, then the ends and sizes between, both odd and even."""
    if isinstance(dimension, list):
        return sorted(dimension, reverse=True)
    low, high = dimension.min, dimension.max
    # torch.export fixes a dimension that it sees at size 1.
    middle = max((low + high) // 2, min(2, high))
    return list(dict.fromkeys([middle, low, high, min(middle + 1, high), low + 1]))


def plan_shapes(inputs: list[InputSpec]) -> list[Shapes]:
    """Dimensions that are written alike in different inputs of one sequence move together."""
    groups: dict[tuple[str, int, str], list[int]] = {}
    keys: dict[str, list[int | tuple[str, int, str]]] = {}
    for spec in inputs:
        seen: Counter[str] = Counter()
        keys[spec.name] = []
        dimension: Dimension
        for axis, dimension in enumerate(spec.shape or ()):
            if isinstance(dimension, Range | list):
                key = (str(dimension), seen[str(dimension)], spec.sequence if axis else "")
                seen[str(dimension)] += 1
                groups[key] = _choices(dimension)
                keys[spec.name].append(key)
            else:
                keys[spec.name].append(dimension or 0)

    rounds = max(map(len, groups.values()), default=1)
    picks = [{key: sizes[turn % len(sizes)] for key, sizes in groups.items()} for turn in range(rounds)]
    # One range at its largest beside the others at their smallest. Lists only ever move together.
    ranges = [key for key in groups if ".." in key[0]]
    if len(ranges) > 1:
        smallest = picks[0] | {key: min(groups[key]) for key in ranges}
        picks += [smallest | {key: max(groups[key])} for key in ranges]
    return [
        {name: [key if isinstance(key, int) else pick[key] for key in axes] for name, axes in keys.items()}
        for pick in picks
    ]
