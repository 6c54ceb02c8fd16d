"""Recurrent layers that don't grow with the sequence. Sequences are [steps, batch, features]."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch import Tensor
from torch.fx import Node

from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.site import Site, cast
from packhouse_workers.ir.nodes import is_static

aten = torch.ops.aten
# A shorter GRU is unrolled, as a loop can't run on the Neural Engine.
_LONGEST_UNROLLED = 16

# Takes a sequence, the initial memory and PyTorch's weights. Gives the outputs, then the last memory.
Cell = Callable[[Site, Var, list[Var], list[Tensor]], Sequence[Var]]


def _lstm(at: Site, x: Var, memory: list[Var], weights: list[Tensor]) -> Any:
    def reordered(gates: Tensor) -> Any:
        entry, forget, cell, output = gates.chunk(4)
        return at.array(torch.cat([entry, forget, output, cell]))

    return mb.lstm(
        x=x,
        initial_h=memory[0],
        initial_c=memory[1],
        weight_ih=reordered(weights[0]),
        weight_hh=reordered(weights[1]),
        bias=reordered(weights[2] + weights[3]),
        output_sequence=True,
    )


def _rnn(activation: str, at: Site, x: Var, memory: list[Var], weights: list[Tensor]) -> Any:
    return mb.rnn(
        x=x,
        initial_h=memory[0],
        weight_ih=at.array(weights[0]),
        weight_hh=at.array(weights[1]),
        bias=at.array(weights[2] + weights[3]),
        output_sequence=True,
        activation=activation,
    )


def _gru(at: Site, x: Var, memory: list[Var], weights: list[Tensor]) -> Any:
    """As a loop, since before iOS 18 MIL's own GRU resets at another point than PyTorch's."""
    projected = mb.linear(x=x, weight=at.array(weights[0]), bias=at.array(weights[2]))
    steps = mb.gather(x=mb.shape(x=x), indices=0)
    size = weights[1].shape[1]

    def body(step: Var, hidden: Var, outputs: Var) -> tuple[Var, Var, Var]:
        hidden = cast(hidden, at.float)
        given = mb.split(x=mb.gather(x=projected, indices=step, axis=0), num_splits=3, axis=-1)
        recalled = mb.linear(x=hidden, weight=at.array(weights[1]), bias=at.array(weights[3]))
        recalled = mb.split(x=recalled, num_splits=3, axis=-1)
        reset, update = (mb.sigmoid(x=mb.add(x=given[gate], y=recalled[gate])) for gate in (0, 1))
        new = mb.tanh(x=mb.add(x=given[2], y=mb.mul(x=reset, y=recalled[2])))
        hidden = mb.add(x=new, y=mb.mul(x=update, y=mb.sub(x=hidden, y=new)))
        hidden = cast(hidden, "fp32")
        place, row = (mb.expand_dims(x=each, axes=[0]) for each in (step, hidden))
        return (
            mb.add(x=step, y=1),
            hidden,
            mb.scatter(data=outputs, indices=place, updates=row, mode="update"),
        )

    # Any tensor of the outputs' shape will do, as every row is overwritten.
    blank = mb.slice_by_size(x=projected, begin=[0, 0, 0], size=[-1, -1, size])
    _, hidden, outputs = mb.while_loop(
        _cond=lambda step, *_: mb.less(x=step, y=steps),
        _body=body,
        # Device rule fp16-loop.
        loop_vars=(mb.const(val=0), cast(memory[0], "fp32"), cast(blank, "fp32")),
    )
    return cast(outputs, at.float), cast(hidden, at.float)


def _stack(
    cell: Cell, at: Site, source: Node, initial: Any, parameters: Sequence[Node], has_bias: bool, layers: int,
    dropout: float, training: bool, both_ways: bool, batch_first: bool,
) -> list[Var]:  # fmt: skip
    x = mb.transpose(x=at(source), perm=[1, 0, 2]) if batch_first else at(source)
    stored = [at.scope.graph.constants[node].float() for node in parameters]
    ways, count = 1 + both_ways, 4 if has_bias else 2
    last = []
    for layer in range(layers):
        outputs = []
        for way in range(ways):
            number = layer * ways + way
            weights = stored[number * count : (number + 1) * count]
            weights += [] if has_bias else [torch.zeros(len(weights[0]))] * 2
            memory = [
                mb.gather(x=at(each), indices=number, axis=0)
                for each in ([initial] if isinstance(initial, Node) else initial)
            ]
            output, *memory = cell(at, mb.reverse(x=x, axes=[0]) if way else x, memory, weights)
            outputs.append(mb.reverse(x=output, axes=[0]) if way else output)
            last.append(memory)
        x = mb.concat(values=outputs, axis=2) if both_ways else outputs[0]
    x = mb.transpose(x=x, perm=[1, 0, 2]) if batch_first else x
    return [x, *(mb.stack(values=parts, axis=0) for parts in zip(*last, strict=True))]


def _is_plain(x: Tensor, initial: Any, parameters: Any, has_bias: bool, layers: int, *rest: Any) -> bool:
    """Has neither projections nor dropout."""
    dropout, training, both_ways, _ = rest
    return len(parameters) == layers * (1 + both_ways) * (4 if has_bias else 2) and not (dropout and training)


def _is_long(x: Tensor, *rest: Any) -> bool:
    steps = x.shape[1 if rest[-1] else 0]
    return _is_plain(x, *rest) and (not is_static(steps) or steps > _LONGEST_UNROLLED)


lowers(aten.lstm.input, when=_is_plain, constants=(2,))(partial(_stack, _lstm))
lowers(aten.rnn_tanh.input, when=_is_plain, constants=(2,))(partial(_stack, partial(_rnn, "tanh")))
lowers(aten.rnn_relu.input, when=_is_plain, constants=(2,))(partial(_stack, partial(_rnn, "relu")))
lowers(aten.gru.input, when=_is_long, constants=(2,))(partial(_stack, _gru))
