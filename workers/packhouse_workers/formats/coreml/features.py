"""Names a method's inputs and outputs for Core ML, and describes their flexible shapes and images."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import coremltools as ct
from coremltools.converters.mil.backend.mil.passes.sanitize_name_strings import NameSanitizer

from packhouse_shared.config.inputs import largest
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Feature, Method, Range
from packhouse_workers.ir.tensors import distinct_names

_MOST_ENUMERATED = 128
_COLORS = {"rgb": ct.colorlayout.RGB, "bgr": ct.colorlayout.BGR, "grayscale": ct.colorlayout.GRAYSCALE}


def name_features(method: Method) -> list[str]:
    """Makes each name one that MIL allows and no other feature has. Gives the names of the states."""
    features = [port.feature for port in (*method.inputs, *method.outputs) if port.feature]
    wanted = [each.name for each in features] + [each.name for each in method.state]
    names = distinct_names(NameSanitizer(prefix="var_").sanitize_name(name) for name in wanted)
    for feature, name in zip(features, names, strict=False):
        feature.name = name
    return names[len(features) :]


def enumerated_inputs(method: Method) -> int:
    return sum(any(isinstance(size, list) for size in port.shape) for port in method.inputs)


def input_types(
    method: Method, images: Mapping[str, str], several_lists: bool
) -> tuple[list[Any], list[str]]:
    """With any warnings. `several_lists` says whether the OS takes several inputs of enumerated shapes."""
    features = [port.feature for port in method.inputs if port.feature]
    if any(None in feature.shape for feature in features):
        raise RefusedError("an input of rank above 5 can be flexible only in its last four axes")
    choices = _enumerated(features) if enumerated_inputs(method) == 1 or several_lists else None
    warnings = []
    if choices is None and any(not isinstance(size, int) for feature in features for size in feature.shape):
        warnings.append(
            f"{method.name} takes ranges of sizes, which the Neural Engine runs only at the largest; "
            "lists of sizes, on one input or from ios18 on, stay on it"
        )
    described = []
    for port, feature in zip(method.inputs, features, strict=True):
        if choices and any(isinstance(size, list) for size in feature.shape):
            shapes = [choice[feature.name] for choice in choices]
            shape = ct.EnumeratedShapes(shapes, default=shapes[-1])
        else:
            shape = ct.Shape([_ranged(size) for size in feature.shape])
        # The scale and bias are in the graph already, where they are verified.
        color = images.get(port.name)
        described.append(
            ct.ImageType(feature.name, shape, color_layout=_COLORS[color], channel_first=True)
            if color
            else ct.TensorType(feature.name, shape)
        )
    return described, warnings


def _ranged(size: Any) -> Any:
    if isinstance(size, int):
        return size
    return ct.RangeDim(
        size.min if isinstance(size, Range) else min(size), largest(size), default=largest(size)
    )


def _enumerated(features: list[Feature]) -> list[dict[str, list[int]]] | None:
    """Every allowed set of shapes. Lists that are written alike in different inputs move together."""
    if any(isinstance(size, Range) for feature in features for size in feature.shape):
        return None
    axes: dict[str, list[Any]] = {}
    for feature in features:
        seen: Counter[Any] = Counter()
        axes[feature.name] = []
        for size in feature.shape:
            seen[str(size)] += 1
            axes[feature.name].append((tuple(size), seen[str(size)]) if isinstance(size, list) else size)
    lists = list(dict.fromkeys(axis for each in axes.values() for axis in each if isinstance(axis, tuple)))
    picks = list(itertools.islice(itertools.product(*(sizes for sizes, _ in lists)), _MOST_ENUMERATED + 1))
    if not lists or len(picks) > _MOST_ENUMERATED:
        return None
    chosen = (dict(zip(lists, pick, strict=True)) for pick in picks)
    return [{name: [pick.get(axis, axis) for axis in each] for name, each in axes.items()} for pick in chosen]
