"""What a model takes and gives, and how a package's own features map onto that."""

from typing import Literal

from pydantic import BaseModel

# The interface's JSON is stored inside each package under this name: as user-defined metadata in Core ML,
# as a constant method in a .pte, and as an extra file in a .ptl.
INTERFACE_KEY = "packhouse_interface"

DType = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip


class Range(BaseModel, frozen=True):
    min: int
    max: int

    def __str__(self) -> str:
        return f"{self.min}..{self.max}"


# A fixed size, a range, a list of allowed sizes, or None where the size follows from the inputs.
Dimension = int | Range | list[int] | None


def admits(dimension: Dimension, size: int) -> bool:
    if isinstance(dimension, Range):
        return dimension.min <= size <= dimension.max
    if isinstance(dimension, list):
        return size in dimension
    return dimension is None or size == dimension


def format_shape(shape: list[Dimension]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


class Tensor(BaseModel):
    """An input or output as the source model has it."""

    name: str
    dtype: DType
    shape: list[Dimension]

    def admits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(map(admits, self.shape, shape))


class Feature(BaseModel):
    """An input or output as the package has it. A complex tensor gains a last axis of (real, imaginary)."""

    name: str
    dtype: DType
    shape: list[Dimension]


class Port(Tensor):
    """A source tensor and the feature that carries it: None if dropped, shared by repeated outputs."""

    feature: Feature | None = None


class Method(BaseModel):
    name: str
    inputs: list[Port]
    outputs: list[Port]
    state: list[Tensor] = []
    # What the package calls the method, where that differs: Core ML's only function is `main`.
    function: str | None = None


class Interface(BaseModel):
    schema_version: Literal[1] = 1
    methods: list[Method]
    # The config's version and metadata, in formats that have no place of their own for them.
    metadata: dict[str, str] = {}
