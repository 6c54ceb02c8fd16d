"""Runs an operator on tensors of too high a rank between two reshapes that merge axes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from packhouse_workers.ir.nodes import arguments, overloads, same_size
from packhouse_workers.repairs.rewrites import Unsuited

aten = torch.ops.aten


def candidates(node: Node, max_rank: int) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    target: Any = node.target
    if target in _RULES:
        yield "lower-rank", partial(_RULES[target], target, max_rank), arguments(node)
    elif target in _SAME_ELEMENTS:
        yield "lower-rank", partial(_as_reshape, target), (node.args, node.kwargs)
    elif torch.Tag.pointwise in getattr(target, "tags", ()) or target is aten._to_copy.default:
        yield "lower-rank", partial(_pointwise, target, max_rank), (node.args, node.kwargs)


def _as_reshape(operator: Any, args: Any, kwargs: Any) -> Tensor:
    result: Tensor = args[0].reshape(operator(*args, **kwargs).shape)
    return result


def _around(x: Tensor, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def _along(x: Tensor, axis: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """`function` works on axis 1 of a rank-3 tensor."""
    axis %= x.dim()
    result = function(_around(x, axis))
    return result.reshape(*x.shape[:axis], *result.shape[1:-1], *x.shape[axis + 1 :])


def _permute(_: Any, max_rank: int, x: Tensor, order: Sequence[int]) -> Tensor:
    order = [axis % x.dim() for axis in order]
    shape = [x.shape[axis] for axis in order]
    kept = [axis for axis in range(x.dim()) if not same_size(x.shape[axis], 1)]
    moved = enumerate(kept.index(axis) for axis in order if axis in kept)
    runs = [[kept[axis] for _, axis in run] for _, run in groupby(moved, lambda pair: pair[1] - pair[0])]
    current = sorted(runs)

    def size(part: list[list[int]]) -> Any:
        return math.prod(x.shape[axis] for run in part for axis in run)

    if len(runs) <= max_rank:
        merged = x.reshape([size([run]) for run in current])
        return merged.permute([current.index(run) for run in runs]).reshape(shape)
    result = x
    for place, run in enumerate(runs):
        if (found := current.index(run)) != place:
            parts = current[:place], current[place:found], [run], current[found + 1 :]
            result = result.reshape([size(part) for part in parts]).transpose(1, 2)
            current.insert(place, current.pop(found))
    return result.reshape(shape)


def _transpose(_: Any, max_rank: int, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return x.permute(order)


def _expand(_: Any, max_rank: int, x: Tensor, shape: Sequence[int], *rest: Any) -> Tensor:
    x = x.reshape(*[1] * (len(shape) - x.dim()), *x.shape)
    for axis, size in enumerate(shape):
        if not same_size(size, -1) and not same_size(size, x.shape[axis]):
            x = _along(x, axis, partial(aten.expand, size=[-1, size, -1]))
    return x


def _pointwise(operator: Any, max_rank: int, args: Any, kwargs: Any) -> Tensor:
    tensors = [each for each in args if isinstance(each, Tensor) and each.dim()]
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))

    def sizes(x: Tensor) -> list[Any]:
        return [*[1] * (len(shape) - x.dim()), *x.shape]

    # Neighbouring axes merge where every operand either has both or broadcasts both.
    axes = [axis for axis, size in enumerate(shape) if not same_size(size, 1)]
    runs = [
        list(run) for _, run in groupby(axes, lambda axis: [same_size(sizes(x)[axis], 1) for x in tensors])
    ]

    def merged(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.dim():
            return x
        if len(runs) > max_rank:
            return x.expand(shape).reshape(-1)
        return x.reshape([math.prod(sizes(x)[axis] for axis in run) for run in runs] or [1])

    result: Tensor = operator(*map(merged, args), **kwargs).reshape(shape)
    return result


def _one_axis(operator: Any, max_rank: int, *given: Any) -> Any:
    """Any operator with a `dim`, whose other tensors are either lists of places or as wide as the first."""
    named = dict(zip((each.name for each in operator._schema.arguments), given, strict=True))
    x, axis = given[0], named["dim"]
    if axis is None:
        raise Unsuited
    axis %= x.dim()

    def merged(each: Any) -> Any:
        if not isinstance(each, Tensor) or each.dim() != x.dim():
            return each
        if not all(same_size(each.shape[other], size) for other, size in enumerate(x.shape) if other != axis):
            raise Unsuited
        return _around(each, axis)

    def restored(result: Tensor) -> Tensor:
        return result.reshape(*x.shape[:axis], *result.shape[1:-1], *x.shape[axis + 1 :])

    result = operator(**{name: merged(each) for name, each in named.items()} | {"dim": 1})
    return restored(result) if isinstance(result, Tensor) else [restored(each) for each in result]


def _layer_norm(operator: Any, max_rank: int, x: Tensor, shape: Sequence[int], *rest: Any) -> list[Tensor]:
    return [operator(x.reshape(-1, *shape), shape, *rest)[0].reshape(x.shape)]


def _full(_: Any, max_rank: int, shape: Sequence[int], fill: Any, dtype: Any, *rest: Any) -> Tensor:
    return torch.full([math.prod(shape)], fill, dtype=dtype).reshape(shape)


def _reduce(
    operator: Any, max_rank: int, x: Tensor, axes: Sequence[int] | None, keep: bool, *_: Any
) -> Tensor:
    for axis in sorted((axis % x.dim() for axis in axes or range(x.dim())), reverse=True):
        x = _along(x, axis, lambda merged: operator(merged, [1], keep))
    return x


def _flip(_: Any, max_rank: int, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = _along(x, axis, lambda merged: merged.flip(1))
    return x


def _pad(operator: Any, max_rank: int, x: Tensor, amounts: Sequence[int], fill: float) -> Tensor:
    for index, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if not all(same_size(amount, 0) for amount in pair):
            x = _along(x, -1 - index, partial(operator, pad=[0, 0, *pair], value=fill))
    return x


def _cat(_: Any, max_rank: int, tensors: Sequence[Tensor], axis: int) -> Tensor:
    axis %= tensors[0].dim()
    return _along(
        tensors[0], axis, lambda first: torch.cat([first, *(_around(x, axis) for x in tensors[1:])], 1)
    )


def _repeat(_: Any, max_rank: int, x: Tensor, repeats: Sequence[int]) -> Tensor:
    x = x.reshape(*[1] * (len(repeats) - x.dim()), *x.shape)
    for axis, count in enumerate(repeats):
        if not same_size(count, 1):
            x = _along(x, axis, partial(aten.repeat, repeats=[1, count, 1]))
    return x


_SAME_ELEMENTS = overloads(aten.unsqueeze, aten.squeeze)
_RULES: dict[Any, Callable[..., Any]] = {
    aten.native_layer_norm.default: _layer_norm,
    aten.full.default: _full,
    aten.permute.default: _permute,
    aten.transpose.int: _transpose,
    aten.expand.default: _expand,
    aten.flip.default: _flip,
    aten.constant_pad_nd.default: _pad,
    aten.cat.default: _cat,
    aten.repeat.default: _repeat,
    **dict.fromkeys([aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default], _reduce),
    **dict.fromkeys(
        [aten.slice.Tensor, aten.select.int, aten.index_select.default, aten.cumsum.default], _one_axis
    ),
    **dict.fromkeys(
        [
            aten.topk.default,
            aten.prod.dim_int,
            aten.gather.default,
            aten.scatter.src,
            aten.scatter_add.default,
        ],
        _one_axis,
    ),
    **dict.fromkeys(
        [aten._softmax.default, aten._log_softmax.default, aten.argmax.default, aten.argmin.default],
        _one_axis,
    ),
}
