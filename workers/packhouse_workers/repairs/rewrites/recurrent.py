"""Recurrent layers, one step after another. A flexible sequence takes as many steps as the longest."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from packhouse_workers.ir.nodes import is_static, largest_size
from packhouse_workers.ir.recurrence import CELLS, Cell
from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("unroll-recurrent")
_MOST_STEPS = 2048


def _one_way(
    cell: Cell, x: Tensor, memory: list[Tensor], weights: Sequence[Tensor], has_bias: bool, backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    biases = weights[2:4] if has_bias else (None, None)
    given, length, steps = linear(x, weights[0], biases[0]), x.shape[0], largest_size(x.shape[0])
    if steps > _MOST_STEPS:
        raise Unsuited
    is_live = torch.arange(steps) < length
    if not is_static(length):
        given = given.index_select(0, torch.arange(steps) * is_live)
    outputs = {}
    for step in range(steps)[:: -1 if backwards else 1]:
        new = cell(given[step], linear(memory[0], weights[1], biases[1]), memory)
        if len(weights) % 2:
            new[0] = linear(new[0], weights[-1])
        if not is_static(length):
            new = [torch.where(is_live[step], *pair) for pair in zip(new, memory, strict=True)]
        memory, outputs[step] = new, new[0]
    stacked = torch.cat([outputs[step] for step in range(steps)]).unflatten(0, (steps, -1))
    return stacked if is_static(length) else stacked.index_select(0, torch.arange(length)), memory


def _unroll(
    cell: Cell, x: Tensor, initial: Any, parameters: Sequence[Tensor], has_bias: bool, layers: int,
    dropout: float, training: bool, both_ways: bool, batch_first: bool,
) -> list[Tensor]:  # fmt: skip
    if dropout and training:
        raise Unsuited
    x = x.transpose(0, 1) if batch_first else x
    ways = 1 + both_ways
    count, last = len(parameters) // (layers * ways), []
    for layer in range(layers):
        outputs = []
        for number in range(layer * ways, (layer + 1) * ways):
            memory = [each[number] for each in ([initial] if isinstance(initial, Tensor) else initial)]
            weights = parameters[number * count : (number + 1) * count]
            output, memory = _one_way(cell, x, memory, weights, has_bias, number % ways == 1)
            outputs.append(output)
            last.append(memory)
        x = torch.cat(outputs, 2) if both_ways else outputs[0]
    return [
        x.transpose(0, 1) if batch_first else x,
        *(torch.stack(parts) for parts in zip(*last, strict=True)),
    ]


for _name, _cell in CELLS.items():
    rewrites(getattr(aten, _name).input)(partial(_unroll, _cell))
