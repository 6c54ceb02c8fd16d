"""Packed sequences. Their kernels read the lengths in Python; here the lengths only mask."""

from typing import Any

import torch
from torch import _VF, Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from packhouse_workers.ir.nodes import largest_size
from packhouse_workers.ir.recurrence import CELLS, Cell

_LAYERS = {getattr(_VF, name): cell for name, cell in CELLS.items()}


class PackedSequences(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # For a sequence's `batch_sizes`: whether each step of each row holds data.
        self._masks = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        if func is torch._pack_padded_sequence:
            return self._pack(*args)
        packed = [self._masks[each] for each in args[:2] if isinstance(each, Tensor) and each in self._masks]
        if not packed:
            return func(*args, **(kwargs or {}))
        if func is Tensor.__getitem__ and type(args[1]) is int and args[1] == 0:
            return packed[0].shape[1]
        if func is Tensor.size and args[1:] == (0,):
            return 0  # So that `_unpack` can tell whether a total length was given.
        if func is torch._pad_packed_sequence:
            return _unpack(args[0], packed[0], *args[2:])
        if func in _LAYERS:
            return _recur(_LAYERS[func], args[0], packed[0], *args[2:])
        return func(*args, **(kwargs or {}))

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        mask = torch.arange(x.shape[0])[:, None] < lengths
        sizes = mask.sum(1)
        self._masks[sizes] = mask
        return x[mask], sizes


def _spread(data: Tensor, mask: Tensor) -> Tensor:
    """As [steps, batch, ...]. Padding repeats other rows."""
    places = (mask.flatten().long().cumsum(0) - 1).clamp(min=0)
    return data.index_select(0, places).unflatten(0, mask.shape)  # type: ignore[no-any-return]


def _unpack(data: Tensor, mask: Tensor, batch_first: bool, fill: float, total: int) -> tuple[Tensor, Tensor]:
    x = torch.where(mask.reshape(*mask.shape, *[1] * (data.dim() - 1)), _spread(data, mask), fill).to(
        data.dtype
    )
    if isinstance(total, int) and not total:
        x = x[mask[:, 0]]
    else:
        x = torch.constant_pad_nd(x, [0, 0] * (x.dim() - 1) + [0, total - x.shape[0]], fill)
    return x.transpose(0, 1) if batch_first else x, mask.sum(0)


def _recur(
    cell: Cell, data: Tensor, mask: Tensor, initial: Any, parameters: list[Tensor], has_bias: bool,
    layers: int, dropout: float, training: bool, both_ways: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    x, ways, length = _spread(data, mask), 1 + both_ways, mask.shape[0]
    steps = torch.arange(largest_size(length))
    is_live = (steps[:, None] < mask.sum(0))[..., None]
    count, last = len(parameters) // (layers * ways), []
    for layer in range(layers):
        results = []
        for number in range(layer * ways, (layer + 1) * ways):
            memory = [each[number] for each in ([initial] if isinstance(initial, Tensor) else initial)]
            weights = parameters[number * count : (number + 1) * count]
            biases = weights[2:4] if has_bias else (None, None)
            given = linear(x, weights[0], biases[0]).index_select(0, steps.clamp(max=length - 1))
            outputs = {}
            for step in range(len(steps))[:: -1 if number % ways else 1]:
                new = cell(given[step], linear(memory[0], weights[1], biases[1]), memory)
                if len(weights) % 2:
                    new[0] = linear(new[0], weights[-1])
                memory = [torch.where(is_live[step], *pair) for pair in zip(new, memory, strict=True)]
                outputs[step] = memory[0]
            results.append(torch.stack([outputs[step] for step in sorted(outputs)]))
            last.append(memory)
        x = torch.cat(results, 2).index_select(0, torch.arange(length))
    return x[mask], *(torch.stack(parts) for parts in zip(*last, strict=True))
