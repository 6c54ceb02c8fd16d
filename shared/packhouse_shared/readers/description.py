"""What `packhouse inspect` reports for a file of any format."""

from pydantic import BaseModel

from packhouse_shared.interface import Dimension, Interface


class DescribedTensor(BaseModel):
    name: str
    dtype: str
    shape: list[Dimension]


class Description(BaseModel):
    """The keys that every format has. Each reader's subclass adds its own."""

    format: str
    inputs: list[DescribedTensor]
    outputs: list[DescribedTensor]
    operators: dict[str, int]
    weight_bytes: int
    warnings: list[str] = []
    # The source model's interface, in packages that packhouse made.
    source_interface: Interface | None = None
