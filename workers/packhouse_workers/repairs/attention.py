"""Attention and its cache in plain operators, for a target that has no kernels for them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from packhouse_workers.ir.attention import (
    CACHE_OPERATORS,
    attend,
    attention_mask,
    check_positions,
    write_cache,
)
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value


def spell_out(graph: Graph, accepts: Callable[[Node], bool]) -> None:
    """The layers share what depends only on the positions."""
    nodes = [node for node in graph.operations() if node.target in CACHE_OPERATORS and not accepts(node)]

    @cache
    def shared(function: Callable[..., Any], positions: Node, *options: int) -> Any:
        return graph.insert(positions.next, function, positions, *options)

    for node in nodes:
        given = arguments(node)
        if node.target is write_cache:
            old, new, positions = given
            result = graph.insert(node, _place, old, new, *shared(_placement, positions, value(old).shape[2]))
        elif node.target is attend:
            query, keys, values, positions, scale, window = given
            mask = positions and shared(attention_mask, positions, value(keys).shape[2], window)
            result = graph.insert(node, attend_masked, query, keys, values, mask, scale)
        else:
            result = graph.insert(node, _look_up, *given)
        graph.substitute(node, result)


def spelled_out(program: ExportedProgram) -> ExportedProgram:
    """For a format that takes the captured program as it is."""
    if not any(node.target in CACHE_OPERATORS for node in program.graph.nodes):
        return program

    def masked(query: Tensor, keys: Tensor, values: Tensor, positions: Any, scale: float, window: int) -> Any:
        mask = None if positions is None else attention_mask(positions, keys.shape[2], window)
        return attend_masked(query, keys, values, mask, scale).contiguous()

    plain: dict[Any, Callable[..., Any]] = {
        attend: masked,
        write_cache: lambda old, new, positions: old.index_copy(2, positions, new),
        check_positions: _look_up,
    }
    return program.run_decompositions(plain)  # type: ignore[no-any-return]


def attend_masked(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """The heads that share keys go in one product, so the cache is never repeated."""
    batch, heads, tokens, width = query.shape
    groups, length = keys.shape[1:3]
    scores = (query * scale).reshape(batch, groups, -1, width) @ keys.transpose(2, 3)
    if mask is not None:
        scores = (scores.reshape(batch, heads, tokens, length) + mask).reshape(batch, groups, -1, length)
    return (scores.softmax(-1) @ values).reshape(batch, heads, -1, width).transpose(1, 2)


def _placement(positions: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """A product with a one-hot matrix needs no scatter, which the Neural Engine lacks."""
    placement = (torch.arange(length)[:, None] == positions).float()
    return placement, 1 - placement.sum(-1, keepdim=True)


def _place(old: Tensor, new: Tensor, placement: Tensor, kept: Tensor) -> Tensor:
    return old * kept + placement @ new


def _look_up(positions: Tensor, length: int) -> Tensor:
    return torch.arange(length).index_select(0, positions)
