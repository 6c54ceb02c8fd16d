"""Names a method's inputs and outputs for Core ML, and describes their flexible shapes and images."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import coremltools as ct
from coremltools.converters.mil.backend.mil.passes.sanitize_name_strings import NameSanitizer

from packhouse_shared.config.inputs import largest
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Feature, Method, Range
from packhouse_shared.readers.mil.rules.patterns import MOST_SHAPES
from packhouse_workers.ir.tensors import distinct_names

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
            "lists of sizes, on one input or from ios18 on, stay on it unless sizes are computed at run time"
        )
    described = []
    for port, feature in zip(method.inputs, features, strict=True):
        if choices and any(isinstance(size, list) for size in feature.shape):
            shapes = [choice[feature.name] for choice in choices[::-1]]
            shape = ct.EnumeratedShapes(shapes, default=shapes[0])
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


def write_shapes(described: Any, given: Sequence[Any]) -> None:
    """Mends a function's description, as coremltools wrote it for these input types."""
    shapes = {each.name: each.shape for each in given}
    kinds = [getattr(each.type, each.type.WhichOneof("Type")) for each in described.input]
    has_range = any(kind.HasField("imageSizeRange" if _is_image(kind) else "shapeRange") for kind in kinds)
    for feature, kind in zip(described.input, kinds, strict=True):
        shape = shapes[feature.name]
        if isinstance(shape, ct.EnumeratedShapes):
            # Core ML pairs the inputs' lists by index, and coremltools reorders each on its own.
            _write_list(kind, [each.shape for each in shape.shapes])
        elif described.state and has_range and not shape.has_symbolic:
            # Device rule mixed-flexibility.
            _write_fixed_range(kind, shape.shape)


def _is_image(kind: Any) -> bool:
    return isinstance(kind, ct.proto.FeatureTypes_pb2.ImageFeatureType)


def _write_list(kind: Any, shapes: list[Sequence[int]]) -> None:
    listed = kind.enumeratedSizes.sizes if _is_image(kind) else kind.enumeratedShapes.shapes
    del listed[:]
    for shape in shapes:
        listed.add(**({"height": shape[-2], "width": shape[-1]} if _is_image(kind) else {"shape": shape}))


def _write_fixed_range(kind: Any, shape: Sequence[int]) -> None:
    if _is_image(kind):
        ranges = [kind.imageSizeRange.heightRange, kind.imageSizeRange.widthRange]
    else:
        ranges = [kind.shapeRange.sizeRanges.add() for _ in shape]
    for bounds, size in zip(ranges, shape[-len(ranges) :], strict=True):
        bounds.lowerBound = bounds.upperBound = size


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
    picks = list(itertools.islice(itertools.product(*(sizes for sizes, _ in lists)), MOST_SHAPES + 1))
    if not lists or len(picks) > MOST_SHAPES:
        return None
    chosen = (dict(zip(lists, pick, strict=True)) for pick in picks)
    return [{name: [pick.get(axis, axis) for axis in each] for name, each in axes.items()} for pick in chosen]
