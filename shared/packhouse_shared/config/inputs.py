"""The `inputs`, `samples` and `methods` keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from packhouse_shared.config.editors import either, only, text, typed_as
from packhouse_shared.config.schema import OneOrMore, Section, problem, spelled
from packhouse_shared.interface import Dimension, DType, Range

MAX_INPUT_ELEMENTS = 2**31 - 1
GENERATED = "generated"

_COUNT = r"0*[1-9]\d{0,9}"
_ADVICE = '128, a range such as "1..512", or a list of sizes'


def _size(value: Any) -> int:
    if not typed_as(_COUNT, value):
        raise problem(f"{value!r} is not a size; write {_ADVICE}")
    return int(value)


def _dimension(value: Any) -> Dimension:
    if isinstance(value, Range):
        return value
    if isinstance(value, list):
        sizes = sorted({_size(size) for size in value})
        if not sizes:
            raise problem("a list of sizes can't be empty")
        return sizes if len(sizes) > 1 else sizes[0]
    low, dots, high = str(value).partition("..")
    if not dots:
        return _size(value)
    span = Range(min=_size(low), max=_size(high))
    if span.min > span.max:
        raise problem(f"the range {value!r} runs backwards")
    return span if span.min < span.max else span.min


def largest(dimension: Dimension) -> int:
    if isinstance(dimension, Range):
        return dimension.max
    return max(dimension) if isinstance(dimension, list) else dimension or 0


_FIXED = either({"type": "integer", "minimum": 1}, text(_COUNT, "Write a size of 1 or more."))
_RANGE = text(rf"{_COUNT} *\.\. *{_COUNT}", f"Write {_ADVICE}.")
TypedDimension = Annotated[
    Dimension,
    PlainValidator(_dimension, json_schema_input_type=int | str | list[int]),
    PlainSerializer(lambda size: str(size) if isinstance(size, Range) else size),
    only(either(_RANGE, _FIXED, {"type": "array", "items": _FIXED, "minItems": 1})),
]
TypedDType = Annotated[
    DType,
    spelled(
        DType, float="float32", fp32="float32", half="float16", fp16="float16", double="float64", long="int64"
    ),
]
Color = Literal["rgb", "bgr", "grayscale"]
_PerChannel = Annotated[OneOrMore[float], Field(min_length=1)]


class Image(Section):
    """The package takes pixels from 0 to 255, and gives the model `(scale * pixel + bias - mean) / std`."""

    scale: _PerChannel | None = Field(None, description="1, or 1/255 beside `mean` or `std`.")
    bias: _PerChannel = [0.0]
    mean: _PerChannel | None = None
    std: _PerChannel | None = None
    color: Annotated[Color, spelled(Color, gray="grayscale")] = "rgb"

    @property
    def channels(self) -> int:
        return 1 if self.color == "grayscale" else 3

    @property
    def gain(self) -> list[float]:
        """The model gets `gain * pixel + offset`, in each channel."""
        scale = self.scale or [1 / 255 if self.mean or self.std else 1]
        return [a / b for a, b in zip(self._each(scale), self._each(self.std or [1]), strict=True)]

    @property
    def offset(self) -> list[float]:
        columns = map(self._each, (self.bias, self.mean or [0], self.std or [1]))
        return [(bias - mean) / std for bias, mean, std in zip(*columns, strict=True)]

    def _each(self, values: list[float]) -> list[float]:
        return values * (self.channels // len(values))

    @model_validator(mode="after")
    def _one_value_a_channel(self) -> Self:
        for key in ("scale", "bias", "mean", "std"):
            if len(getattr(self, key) or [0]) not in (1, self.channels):
                raise problem(f"give one value, or one for each of the {self.channels} channels", key)
        for key in ("scale", "std"):
            if 0 in (getattr(self, key) or ()):
                raise problem(f"a {key} of 0 would erase the image", key)
        if not self.scale and max(self.mean or [0]) > 1:
            raise problem("is for values from 0 to 1; for pixels from 0 to 255, add `scale: 1`", "mean")
        return self


class Input(Section):
    shape: list[TypedDimension] | None = Field(
        None, description="Each size is a number, a range such as 1..512, or a list of sizes."
    )
    dtype: TypedDType | None = None
    range: tuple[float, float] | None = Field(None, description="The lowest and highest value to generate.")
    image: Image | None = None

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.range and self.range[0] > self.range[1]:
            raise problem("the range runs backwards", "range")
        elements = 1
        for dimension in self.shape or ():
            elements *= largest(dimension)
        if elements > MAX_INPUT_ELEMENTS:
            raise problem(f"holds more than the limit of {MAX_INPUT_ELEMENTS:,} elements", "shape")
        return self


class MethodConfig(Section):
    inputs: dict[str, Input] = Field({}, description="By name, where the source doesn't imply them.")
    outputs: OneOrMore[str] = Field([], description="Those to keep, or a new name for each in order.")
    samples: str | None = Field(
        None,
        description="A file or folder of real inputs, or `generated` to accept noise.",
    )

    @property
    def accepts_noise(self) -> bool:
        return (self.samples or "").strip().lower() == GENERATED

    @property
    def samples_path(self) -> str | None:
        return None if self.accepts_noise else self.samples

    @model_validator(mode="after")
    def _distinct_outputs(self) -> Self:
        if len(set(self.outputs)) < len(self.outputs):
            raise problem("each output needs a name of its own", "outputs")
        return self
