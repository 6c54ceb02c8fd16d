"""Recurrent layers. Sequences are [steps, batch, features]."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import linear

from packhouse_workers.mil.registry import operator

Memory = tuple[Tensor, ...]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "scaled_tanh": torch.tanh,
    "hard_sigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "relu": torch.relu,
    "linear": lambda x: x,
}


def _scan(
    step: Callable[[Tensor, Memory], Memory], inputs: Tensor, memory: Memory, direction: str, sequence: bool
) -> Memory:
    """The outputs in the order of their making, then the last memory, which starts with the hidden state."""
    backwards = {"forward": False, "reverse": True}[direction]
    outputs = []
    for projected in inputs.flip(0) if backwards else inputs:
        memory = step(projected, memory)
        outputs.append(memory[0])
    return torch.stack(outputs if sequence else outputs[-1:]), *memory


@operator
def rnn(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> Memory:
    def step(projected: Tensor, memory: Memory) -> Memory:
        return (_ACTIVATIONS[activation](projected + linear(memory[0], weight_hh)),)

    return _scan(step, linear(x, weight_ih, bias), (initial_h,), direction, output_sequence)


@operator
def gru(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Tensor | None = None,
) -> Memory:
    """The gates are stacked as reset, output, update."""
    gate, squash = _ACTIVATIONS[recurrent_activation], _ACTIVATIONS[activation]
    input_bias, hidden_bias = (input_bias, bias) if reset_after else (bias, None)

    def step(projected: Tensor, memory: Memory) -> Memory:
        (h,) = memory
        x_reset, x_output, x_update = projected.chunk(3, -1)
        h_reset, h_output, h_update = linear(h, weight_hh, hidden_bias).chunk(3, -1)
        reset, update = gate(x_reset + h_reset), gate(x_update + h_update)
        recalled = reset * h_output if reset_after else linear(reset * h, weight_hh.chunk(3)[1])
        return ((1 - update) * squash(x_output + recalled) + update * h,)

    return _scan(step, linear(x, weight_ih, input_bias), (initial_h,), direction, output_sequence)


@operator
def lstm(
    x: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    peephole: Tensor | None = None,
    weight_ih_back: Tensor | None = None,
    weight_hh_back: Tensor | None = None,
    bias_back: Tensor | None = None,
    peephole_back: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
) -> Memory:
    """The gates are stacked as input, forget, output, cell."""
    gate, squash, emit = (_ACTIVATIONS[name] for name in (recurrent_activation, cell_activation, activation))

    def run(
        way: str, memory: Memory, ih: Tensor, hh: Tensor, b: Tensor | None, peep: Tensor | None
    ) -> Memory:
        peep_i, peep_f, peep_o = (0.0, 0.0, 0.0) if peep is None else peep.chunk(3)

        def step(projected: Tensor, memory: Memory) -> Memory:
            h, c = memory
            i, f, o, z = (projected + linear(h, hh)).chunk(4, -1)
            c = gate(f + peep_f * c) * c + gate(i + peep_i * c) * squash(z)
            c = c if clip is None else c.clamp(-clip, clip)
            return gate(o + peep_o * c) * emit(c), c

        return _scan(step, linear(x, ih, b), memory, way, output_sequence)

    if direction != "bidirectional":
        return run(direction, (initial_h, initial_c), weight_ih, weight_hh, bias, peephole)
    if weight_ih_back is None or weight_hh_back is None:
        raise ValueError("it is bidirectional, but has no weights for the way back")
    first, second = zip(initial_h.chunk(2, -1), initial_c.chunk(2, -1), strict=True)
    forth = run("forward", first, weight_ih, weight_hh, bias, peephole)
    outputs, *last = run("reverse", second, weight_ih_back, weight_hh_back, bias_back, peephole_back)
    return tuple(torch.cat(both, -1) for both in zip(forth, (outputs.flip(0), *last), strict=True))
