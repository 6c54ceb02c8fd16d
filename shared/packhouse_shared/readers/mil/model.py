"""A model: its functions with their features, its metadata and its weights."""

from dataclasses import dataclass, field

from packhouse_shared.errors import InputError
from packhouse_shared.interface import Dimension
from packhouse_shared.readers.mil.program import Block, Constant
from packhouse_shared.readers.mil.weights import Weights


@dataclass(slots=True)
class Feature:
    """An input, output or state. An image is a float tensor of [1, channels, height, width]."""

    name: str
    # As NumPy spells it, or `string`, `dictionary` or `sequence`.
    dtype: str
    shape: list[Dimension]
    default_shape: list[int] | None = None
    # Where given, only these whole shapes are allowed. Those of several inputs go together by index.
    enumerated_shapes: list[list[int]] = field(default_factory=list)
    # The colour space of an image: RGB, BGR, GRAYSCALE or GRAYSCALE_FLOAT16.
    image: str | None = None
    # What fills an optional input that is left out.
    default_value: float | None = None


@dataclass(slots=True)
class Signature:
    inputs: list[Feature]
    outputs: list[Feature]
    states: list[Feature]

    def __post_init__(self) -> None:
        """Apple's compiler reorders the combinations of shapes, so they are kept sorted."""
        listed = sorted(self.listed_inputs, key=lambda feature: feature.name)
        if len({len(each.enumerated_shapes) for each in listed}) == 1:
            choices = sorted(set(zip(*(map(tuple, each.enumerated_shapes) for each in listed), strict=True)))
            for feature, shapes in zip(listed, zip(*choices, strict=True), strict=True):
                feature.enumerated_shapes = list(map(list, shapes))

    @property
    def listed_inputs(self) -> list[Feature]:
        """Those with a choice of shapes."""
        return [each for each in self.inputs if len(set(map(tuple, each.enumerated_shapes))) > 1]


@dataclass(slots=True)
class Function(Signature):
    name: str
    # The iOS version that the opset is named after.
    opset: int
    block: Block

    @property
    def class_labels(self) -> list[str | int] | None:
        constants = {op.outputs[0]: op.inputs["val"][0] for op in self.block.walk() if op.type == "const"}
        for operation in self.block.walk():
            if operation.type != "classify":
                continue
            for operand in operation.inputs.get("classes", []):
                classes = operand if isinstance(operand, Constant) else constants.get(operand)
                if isinstance(classes, Constant) and isinstance(classes.data, list):
                    return classes.data
        return None


@dataclass(slots=True)
class Model:
    # The path as the user gave it, for messages.
    name: str
    # mlpackage, mlmodelc, mlmodel or mil.
    container: str
    functions: dict[str, Function]
    default_function: str
    weights: Weights
    metadata: dict[str, str] = field(default_factory=dict)
    # Author, licence, description and version, where they are set.
    about: dict[str, str] = field(default_factory=dict)
    build_info: dict[str, str] = field(default_factory=dict)
    specification_version: int | None = None
    # An unpacked zip lasts as long as the model that reads from it.
    keep_alive: object = None

    def function(self, name: str | None = None) -> Function:
        name = self.default_function if name is None else name
        if name not in self.functions:
            raise InputError(f"{self.name} has no function {name!r}; it has {', '.join(self.functions)}")
        return self.functions[name]
