"""LiteRT's converter needs fixed sizes, so a method with lists of them has a signature for each choice."""

import itertools
from collections import Counter
from typing import Any

from packhouse_shared.config.targets import LiteRTTarget
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method

_MOST_SIGNATURES = 32

Shapes = list[list[int]]


def signatures(method: Method) -> dict[str, Shapes]:
    """The inputs' shapes, by names such as forward_128. Lists that are written alike move together."""
    axes: list[list[object]] = []
    for port in method.inputs:
        assert port.feature
        if objection := LiteRTTarget.shape_objection(port.feature.shape):
            raise RefusedError(f"LiteRT can't take {port.name!r}", [Cause(objection)])
        seen: Counter[str] = Counter()
        axes.append([])
        for size in port.feature.shape:
            seen[str(size)] += 1
            axes[-1].append((tuple(size), seen[str(size)]) if isinstance(size, list) else size)
    lists = list(dict.fromkeys(axis for each in axes for axis in each if isinstance(axis, tuple)))
    picks = list(itertools.islice(itertools.product(*(sizes for sizes, _ in lists)), _MOST_SIGNATURES + 1))
    if len(picks) > _MOST_SIGNATURES:
        raise RefusedError(
            f"{method.name} has over {_MOST_SIGNATURES} choices of sizes; list fewer for LiteRT"
        )
    found: dict[str, Any] = {}
    for pick in picks:
        chosen: dict[object, int] = dict(zip(lists, pick, strict=True))
        name = "_".join([method.name, *map(str, pick)])
        found[name] = [[chosen.get(axis, axis) for axis in each] for each in axes]
    return found
