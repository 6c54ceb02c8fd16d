"""Attention and its cache as operators of our own, which each format lowers in its own way.

Queries, keys, values and caches are [batch, heads, tokens, width]. `positions` are consecutive.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_library = torch.library.Library("packhouse", "FRAGMENT")


def define(schema: str, compute: Callable[..., Tensor], shape: Callable[..., Tensor]) -> Any:
    """An operator that tracing keeps whole. `shape` gives an empty result."""
    name = _library.define(schema)
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, shape, "Meta")
    return getattr(torch.ops.packhouse, name).default


def hidden_keys(positions: Tensor, length: int, window: int) -> Tensor:
    """Which of a cache's slots each query can't see. With a `window`, it sees only that many."""
    age = positions[:, None] - torch.arange(length)
    return (age < 0) | (age >= window) if window else age < 0


def attention_mask(positions: Tensor, length: int, window: int) -> Tensor:
    return hidden_keys(positions, length, window).float() * torch.finfo(torch.float32).min


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, positions: Tensor | None, scale: float, window: int
) -> Tensor:
    seen = None
    if positions is not None:
        length = int(positions.max()) + 1
        keys, values = keys[:, :, :length], values[:, :, :length]
        seen = ~hidden_keys(positions, length, window)
    mixed = functional.scaled_dot_product_attention(query, keys, values, seen, scale=scale, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous()


def _write_cache(cache: Tensor, new: Tensor, positions: Tensor) -> Tensor:
    return cache.index_copy(2, positions, new)


def _check_positions(positions: Tensor, length: int) -> Tensor:
    return torch.arange(length).index_select(0, positions)


def _differentiate(operator: Any, compute: Callable[..., Tensor], floats: int) -> None:
    """Calibration asks for gradients of the first `floats` arguments."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.given = inputs

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors, rest = [each.detach().requires_grad_() for each in ctx.given[:floats]], ctx.given[floats:]
        with torch.enable_grad():
            return (*torch.autograd.grad(compute(*tensors, *rest), tensors, gradient), *[None] * len(rest))

    torch.library.register_autograd(operator, backward, setup_context=remember, lib=_library)


# Gives [batch, tokens, heads, width]. Without positions, each query sees every key.
attend = define(
    "attend(Tensor query, Tensor keys, Tensor values, Tensor? positions, float scale, int window) -> Tensor",
    _attend,
    lambda query, *_: query.new_empty(query.transpose(1, 2).shape),
)
write_cache = define(
    "write_cache(Tensor cache, Tensor new, Tensor positions) -> Tensor",
    _write_cache,
    lambda cache, *_: cache.new_empty(cache.shape),
)
# Gives the positions, or fails where one is outside the cache.
check_positions = define(
    "check_positions(Tensor positions, int length) -> Tensor",
    _check_positions,
    lambda positions, _: positions.new_empty(positions.shape),
)
_differentiate(attend, _attend, 3)
_differentiate(write_cache, _write_cache, 2)

CACHE_OPERATORS = (attend, write_cache, check_positions)
