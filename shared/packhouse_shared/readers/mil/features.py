"""A model's features and metadata, from its description (Core ML's Model.proto) or from the program alone."""

import struct
from dataclasses import dataclass, field
from typing import Any

from packhouse_shared.interface import Dimension, Range
from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.model import Feature, Function, Signature
from packhouse_shared.readers.mil.program import Container, Definition, Variable, long_name, tensor_of
from packhouse_shared.readers.mil.wire import Message

_ARRAY_DTYPES = {65552: "float16", 65568: "float32", 65600: "float64", 131080: "int8", 131104: "int32"}
_COLOUR_SPACES = {10: "GRAYSCALE", 20: "RGB", 30: "BGR", 40: "GRAYSCALE_FLOAT16"}
_PLAIN_TYPES = {1: "int64", 2: "float64", 3: "string", 6: "dictionary", 7: "sequence"}
_MAX_ENUMERATED = 1024  # Core ML itself takes 128
_ABOUT = {1: "description", 2: "version", 3: "author", 4: "license"}


@dataclass
class ModelDescription:
    # A model with one function keeps its signature under the name "".
    signatures: dict[str, Signature] = field(default_factory=dict)
    default_function: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)


def decode_description(description: Message) -> ModelDescription:
    signatures = {each.text(1): _signature(each, 2, 3, 6) for each in description.messages(20)}
    metadata = description.message(100)
    return ModelDescription(
        signatures or {"": _signature(description, 1, 10, 13)},
        description.text(21),
        {entry.text(1): entry.text(2) for entry in metadata.messages(100)},
        {key: metadata.text(number) for number, key in _ABOUT.items() if metadata.text(number)},
    )


def _signature(owner: Message, *fields: int) -> Signature:
    return Signature(*([_feature(each) for each in owner.messages(number)] for number in fields))


def _feature(description: Message) -> Feature:
    name, type_ = description.text(1), description.message(3)
    if 4 in type_:
        return _image(name, type_.message(4))
    if 5 in type_:
        return _array(name, type_.message(5), optional=bool(type_.integer(1000)))
    if 8 in type_:
        return _array(name, type_.message(8).message(1), optional=False)
    return Feature(name, next((kind for n, kind in _PLAIN_TYPES.items() if n in type_), "unknown"), [])


def _array(name: str, array: Message, *, optional: bool) -> Feature:
    feature = _flexible(
        Feature(name, _ARRAY_DTYPES.get(array.integer(2), "unknown"), list(array.integers(1))),
        array.integers(1),
        [shape.integers(1) for shape in array.message(21).messages(1)],
        [_bounds(size) for size in array.message(31).messages(1)],
    )
    if optional:
        feature.default_value = float(array.integer(41))
        for number, layout in ((51, "<f"), (61, "<d")):
            if len(array.raw(number)) == struct.calcsize(layout):
                (feature.default_value,) = struct.unpack(layout, array.raw(number))
    return feature


def _image(name: str, image: Message) -> Feature:
    space = _COLOUR_SPACES.get(image.integer(3), "unknown")
    channels = 1 if space.startswith("GRAY") else 3
    default = [1, channels, image.integer(2), image.integer(1)]
    width, height = (_bounds(image.message(31).message(number)) for number in (1, 2))
    return _flexible(
        Feature(name, "float16" if space.endswith("16") else "float32", list(default), image=space),
        default,
        [[1, channels, size.integer(2), size.integer(1)] for size in image.message(21).messages(1)],
        [[1, 1], [channels, channels], height, width] if 31 in image else [],
    )


def _bounds(size: Message) -> list[int]:
    return [size.integer(1), size.integer(2)]


def _flexible(
    feature: Feature, default: list[int], enumerated: list[list[int]], ranges: list[list[int]]
) -> Feature:
    if enumerated:
        feature.enumerated_shapes = enumerated
        columns = [sorted(set(sizes)) for sizes in zip(*enumerated, strict=False)]
        feature.shape = [sizes[0] if len(sizes) == 1 else sizes for sizes in columns]
    elif ranges:
        feature.shape = [_dimension(*bounds) for bounds in ranges]
    else:
        return feature
    feature.default_shape = default or None
    return feature


def _dimension(low: int, high: int) -> Dimension:
    return low if low == high else None if high < 0 else Range(min=low, max=high)


def make_function(name: str, definition: Definition, described: Signature | None) -> Function:
    """The description gives the order and the limits on sizes. The program gives whatever it leaves out."""
    block = definition.block
    states = [each for each in block.inputs if isinstance(each.type, Container) and each.type.kind == "state"]
    stateful = set(states)
    own = Signature(
        [_declared(each) for each in block.inputs if each not in stateful],
        [_declared(each) for each in block.outputs],
        [_declared(each) for each in states],
    )
    _apply_shape_information(own.inputs, definition.attributes.get("FlexibleShapeInformation", []))
    if described:
        own = Signature(
            _merge(described.inputs, own.inputs, "inputs"),
            _merge(described.outputs, own.outputs, "outputs"),
            _merge(described.states, own.states, "states"),
        )
    return Function(own.inputs, own.outputs, own.states, name, definition.opset, block)


def _declared(variable: Variable) -> Feature:
    if tensor := tensor_of(variable.type):
        return Feature(variable.name, long_name(tensor.dtype), list(tensor.shape or ()))
    is_dict = isinstance(variable.type, Container) and variable.type.kind == "dict"
    return Feature(variable.name, "dictionary" if is_dict else "sequence", [])


def _merge(described: list[Feature], declared: list[Feature], side: str) -> list[Feature]:
    by_name = {feature.name: feature for feature in declared}
    if {feature.name for feature in described} != set(by_name):
        listed = ", ".join(feature.name for feature in described)
        raise DamagedError(f"it describes the {side} [{listed}], but its program has [{', '.join(by_name)}]")
    for feature in described:
        own = by_name[feature.name]
        if not feature.shape or (side == "outputs" and None in own.shape and not feature.default_shape):
            feature.shape = own.shape
    return described


def _apply_shape_information(inputs: list[Feature], information: Any) -> None:
    try:
        sections = {name: dict(entries) for name, entries in information}
        choices = [dict(choice) for choice in sections.get("EnumeratedShapes", {}).values()]
        if len(choices) > _MAX_ENUMERATED:
            raise DamagedError(f"it lists {len(choices):,} shapes; the limit is {_MAX_ENUMERATED:,}")
        for feature in inputs:
            default = _integers(sections.get("DefaultShapes", {}).get(feature.name, []))
            enumerated = [_integers(choice[feature.name]) for choice in choices if feature.name in choice]
            ranges = [_integers(bounds) for bounds in sections.get("RangeDims", {}).get(feature.name, [])]
            _flexible(feature, default, enumerated, ranges)
    except (TypeError, ValueError, OverflowError):
        raise DamagedError("its FlexibleShapeInformation is malformed") from None


def _integers(values: Any) -> list[int]:
    return [int(value) for value in values]
