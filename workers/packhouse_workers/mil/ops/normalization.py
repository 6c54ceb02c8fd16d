import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.mil.ops.activation import per_channel
from packhouse_workers.mil.registry import operator


def _standardized(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(axes, keepdim=True) + epsilon)


def _affine(x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: list[int]) -> Tensor:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    x = x if gamma is None else x * gamma.reshape(shape)
    return x if beta is None else x + beta.reshape(shape)


@operator
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    return _affine((x - per_channel(mean, x)) * per_channel(variance + epsilon, x).rsqrt(), gamma, beta, [1])


@operator
def instance_norm(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    return _affine(_standardized(x, list(range(2, x.dim())), epsilon), gamma, beta, [1])


@operator
def layer_norm(
    x: Tensor,
    axes: list[int] | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    axes = [axis % x.dim() for axis in axes or range(x.dim())]
    if axes == [x.dim() - 1] and all(each is None or each.shape == x.shape[-1:] for each in (gamma, beta)):
        return functional.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)
    return _affine(_standardized(x, axes, epsilon), gamma, beta, axes)


@operator
def l2_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    return x * torch.rsqrt(x.square().sum([-3, -2, -1], keepdim=True) + epsilon)


@operator
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    return functional.local_response_norm(x, size, alpha, beta, k)
