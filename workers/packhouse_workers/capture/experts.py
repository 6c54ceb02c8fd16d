"""Mixtures of experts, with shapes that don't depend on the routing: every expert sees every token."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.functional import linear


@contextmanager
def dense_experts() -> Iterator[None]:
    """transformers lets the way that its experts run be chosen."""
    moe = sys.modules.get("transformers.integrations.moe")
    if moe is None:
        yield
        return
    with mock.patch.object(moe.ALL_EXPERTS_FUNCTIONS, "get_interface", lambda *_: _every_expert):
        yield


def _every_expert(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    def layer(name: str, number: int, x: Tensor) -> Tensor:
        weight = getattr(experts, name)[number]
        bias = getattr(experts, f"{name}_bias")[number] if experts.has_bias else None
        return linear(x, weight.t() if experts.is_transposed else weight, bias)

    count = experts.down_proj.shape[0]
    is_chosen = top_k_index[..., None] == torch.arange(count)
    shares = (is_chosen.to(top_k_weights.dtype) * top_k_weights[..., None]).sum(1)
    total = None
    for number in range(count):
        if experts.has_gate:
            inner = experts._apply_gate(layer("gate_up_proj", number, hidden_states))
        else:
            inner = experts.act_fn(layer("up_proj", number, hidden_states))
        result = layer("down_proj", number, inner)
        if getattr(experts, "has_post_expert_norm", False):
            result = experts._apply_post_expert_norm(result, torch.full(result.shape[:1], number))
        result = result * shares[:, number : number + 1]
        total = result if total is None else total + result
    assert total is not None
    return total.to(hidden_states.dtype)


def grouped_product(
    x: Tensor, weights: Tensor, offs: Tensor | None = None, bias: Any = None, **_: Any
) -> Tensor:
    """Each run of rows, up to its offset, times its own matrix."""
    if offs is None:
        return x @ weights
    if x.dim() != 2 or weights.dim() != 3 or bias is not None:
        raise NotImplementedError("only rows can be in groups")
    rows = torch.arange(x.shape[0])[:, None]
    result = x.new_zeros(x.shape[0], weights.shape[2])
    for number in reversed(range(weights.shape[0])):
        result = torch.where(rows < offs[number], linear(x, weights[number].t()), result)
    return result
