"""One step of each recurrent layer."""

from collections.abc import Callable

from torch import Tensor

# Takes the projected input, the projected hidden state and the memory, which starts with the hidden state.
Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


def _lstm(given: Tensor, recalled: Tensor, memory: list[Tensor]) -> list[Tensor]:
    entry, forget, new, output = (given + recalled).chunk(4, -1)
    cell = forget.sigmoid() * memory[1] + entry.sigmoid() * new.tanh()
    return [output.sigmoid() * cell.tanh(), cell]


def _gru(given: Tensor, recalled: Tensor, memory: list[Tensor]) -> list[Tensor]:
    last = 2 * memory[0].shape[-1]
    reset, update = (given + recalled)[:, :last].sigmoid().chunk(2, -1)
    new = (given[:, last:] + reset * recalled[:, last:]).tanh()
    return [new + update * (memory[0] - new)]


CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, recalled, _: [(given + recalled).tanh()],
    "rnn_relu": lambda given, recalled, _: [(given + recalled).relu()],
}
