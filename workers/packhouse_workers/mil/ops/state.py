from dataclasses import dataclass

from torch import Tensor

from packhouse_workers.mil.registry import operator


@dataclass(frozen=True)
class Cell:
    """One entry of the caller's state."""

    state: dict[str, Tensor]
    name: str


@operator
def read_state(input: Cell) -> Tensor:
    return input.state[input.name]


@operator
def write_state(input: Cell, data: Tensor) -> tuple[()]:
    if data.shape != read_state(input).shape:
        raise ValueError(f"it writes {list(data.shape)} into a state of {list(read_state(input).shape)}")
    if data is not read_state(input):
        # A copy, since the data may be a view of an input that the caller reuses.
        input.state[input.name] = data.clone()
    return ()
