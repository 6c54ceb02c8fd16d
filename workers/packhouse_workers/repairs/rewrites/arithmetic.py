"""Rare functions and reductions, in forms that stay within fp16's range where they can."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-arithmetic")

rewrites(aten.log2.default)(lambda x: x.log() / math.log(2))
rewrites(aten.log10.default)(lambda x: x.log() / math.log(10))
rewrites(aten.log1p.default)(lambda x: torch.where(x.abs() < 0.03, x - x * x * (0.5 - x / 3), (1 + x).log()))
rewrites(aten.expm1.default)(lambda x: torch.where(x.abs() < 0.03, x + x * x * (0.5 + x / 6), x.exp() - 1))
rewrites(aten.exp2.default)(lambda x: (x * math.log(2)).exp())
rewrites(aten.erfc.default)(lambda x: 1 - x.erf())
rewrites(aten.trunc.default)(lambda x: x.sign() * x.abs().floor())
rewrites(aten.asinh.default)(lambda x: x.sign() * (x.abs() + torch.hypot(x, torch.ones(()))).log())
rewrites(aten.acosh.default)(lambda x: (x + (x - 1).sqrt() * (x + 1).sqrt()).log())
rewrites(aten.isnan.default)(lambda x: x != x)
rewrites(aten.isinf.default)(lambda x: x.abs() == math.inf)
rewrites(aten.angle.default)(lambda x: torch.where(x < 0, math.pi, x * 0.0))
rewrites(aten.signbit.default)(lambda x: x < 0)
rewrites(aten.hardswish.default)(lambda x: x * torch.nn.functional.hardsigmoid(x))
rewrites(aten.any.default)(lambda x: x.reshape(-1).any(0))
rewrites(aten.any.dim, aten.any.dims)(
    lambda x, axes, keep: (x != 0).int().amax(() if axes is None else axes, keep) > 0
)
rewrites(aten.all.default)(lambda x: x.reshape(-1).all(0))
rewrites(aten.all.dim, aten.all.dims)(
    lambda x, axes, keep: (x != 0).int().amin(() if axes is None else axes, keep) > 0
)
rewrites(aten._log_softmax.default)(
    lambda x, axis, _: (x - x.amax(axis, True)) - (x - x.amax(axis, True)).exp().sum(axis, True).log()
)
rewrites(aten.fmax.default)(lambda x, y: torch.where((x > y) | (y != y), x, y))
rewrites(aten.fmin.default)(lambda x, y: torch.where((x < y) | (y != y), x, y))
rewrites(aten.remainder.Scalar_Tensor)(lambda x, divisor: torch.full((), x) % divisor)


@rewrites(aten.sign.default)
def sign(x: Tensor) -> Tensor:
    if x.is_floating_point():
        raise Unsuited
    return x.int().clamp(-1, 1).to(x.dtype) if x.element_size() < 4 else x.clamp(-1, 1)


@rewrites(aten.where.self)
def where(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    if torch.result_type(first, second) != torch.bool:
        raise Unsuited
    return chosen.logical_and(first).logical_or(chosen.logical_not().logical_and(second))


def _in_float32(operator: Any, *given: Any) -> Any:
    if given[0].dtype != torch.float64:
        raise Unsuited
    return operator(*(each.float() if isinstance(each, Tensor) else each for each in given)).double()


RARE_IN_FLOAT64 = [
    getattr(aten, name).default
    for name in ("convolution", "erf", "tan", "asin", "acos", "atan", "sinh", "cosh", "atanh")
]
for _operator in RARE_IN_FLOAT64:
    rewrites(_operator)(partial(_in_float32, _operator))


@rewrites(aten.hypot.default)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    larger, smaller = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    ratio = smaller / torch.where(larger == 0, 1, larger)
    return larger * (1 + ratio * ratio).sqrt()


@rewrites(aten.atan2.default)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = torch.where(x == 0, y.sign() * (math.pi / 2), (y / torch.where(x == 0, 1, x)).atan())
    return torch.where(x < 0, torch.where(y < 0, angle - math.pi, angle + math.pi), angle)


@rewrites(aten.logaddexp.default)
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    distance = torch.where(x == y, 0, (x - y).abs())  # Equal infinities would give NaN.
    return torch.maximum(x, y) + (1 + (-distance).exp()).log()


@rewrites(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(x: Tensor, divisor: Any) -> Tensor:
    result: Tensor = x - torch.div(x, divisor, rounding_mode="floor") * divisor
    return result


@rewrites(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(x: Tensor, divisor: Any) -> Any:
    return x.sign() * (x.abs() % abs(divisor))


@rewrites(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(x: Tensor, divisor: Any, rounding: str | None) -> Tensor:
    if rounding is None:
        return torch.div(x, divisor)
    if rounding == "floor":
        raise Unsuited
    sign = divisor.sign() if isinstance(divisor, Tensor) else 1 if divisor > 0 else -1
    return x.sign() * sign * torch.div(x.abs(), abs(divisor), rounding_mode="floor")


@rewrites(aten.floor_divide.default)
def floor_divide(x: Tensor, divisor: Any) -> Tensor:
    return torch.div(x, divisor, rounding_mode="floor")


@rewrites(aten.var_mean.correction)
def var_mean(
    x: Tensor, axes: list[int] | None, correction: float | None, keep: bool
) -> tuple[Tensor, Tensor]:
    axes = axes or list(range(x.dim()))
    mean = x.mean(axes, True)
    variance = ((x - mean) * (x - mean)).mean(axes, keep)
    if correction != 0:
        count = math.prod(x.shape[axis] for axis in axes)
        variance = variance * (count / (count - (1 if correction is None else correction)))
    return variance, mean if keep else mean.squeeze(axes)


rewrites(aten.var.correction)(lambda *given: var_mean(*given)[0])


@rewrites(aten.fake_quantize_per_tensor_affine.default, aten.fake_quantize_per_tensor_affine.tensor_qparams)
def fake_quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> Any:
    return (((x / scale).round() + zero).clamp(low, high) - zero) * scale


@rewrites(aten.fake_quantize_per_channel_affine.default)
def fake_quantize_channels(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Any:
    return fake_quantize(x.transpose(axis, -1), scale, zero, low, high).transpose(axis, -1)


@family("inline-branches")(torch.ops.higher_order.cond)
def cond(chosen: Tensor, if_true: Any, if_false: Any, operands: Sequence[Tensor]) -> list[Tensor]:
    pairs = list(zip(if_true(*operands), if_false(*operands), strict=True))
    if not isinstance(chosen, Tensor) or any(first.shape != second.shape for first, second in pairs):
        raise Unsuited
    return [torch.where(chosen.reshape(()), first, second) for first, second in pairs]
