"""These draw from the right distributions, but not Core ML's own numbers."""

import torch
from torch import Tensor

from packhouse_workers.mil.registry import operator


def _generator(seed: int) -> torch.Generator | None:
    return None if seed == -1 else torch.Generator().manual_seed(seed)


@operator
def random_bernoulli(shape: list[int], prob: float = 0.5, seed: int = -1) -> Tensor:
    return (torch.rand(shape, generator=_generator(seed)) < prob).float()


@operator
def random_categorical(x: Tensor, mode: str = "logits", size: int = 1, seed: int = -1) -> Tensor:
    weights = (x.softmax(-1) if mode == "logits" else x).reshape(-1, x.shape[-1])
    return torch.multinomial(weights, size, True, generator=_generator(seed)).reshape(*x.shape[:-1], size)


@operator
def random_normal(shape: list[int], mean: float = 0.0, stddev: float = 1.0, seed: int = -1) -> Tensor:
    return mean + stddev * torch.randn(shape, generator=_generator(seed))


@operator
def random_uniform(shape: list[int], low: float = 0.0, high: float = 1.0, seed: int = -1) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=_generator(seed))
