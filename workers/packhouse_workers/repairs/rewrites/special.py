"""Special functions, and operations on the bits of integers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-arithmetic")
# From here on, three terms of Stirling's series reach fp32's precision.
_SHIFT = 6

rewrites(aten.special_ndtri.default)(lambda p: math.sqrt(2) * torch.erfinv(2 * p - 1))
rewrites(aten.i0.default)(
    # The midpoint rule, which converges geometrically on a periodic function.
    lambda x: (x[..., None] * ((torch.arange(16) + 0.5) * (math.pi / 32)).cos()).cosh().mean(-1)
)


@rewrites(aten.erfinv.default)
def erfinv(x: Tensor) -> Tensor:
    """Winitzki's approximation, then Newton's method."""
    log = ((1 - x) * (1 + x)).log()
    middle = 2 / (math.pi * 0.147) + log / 2
    y = x.sign() * ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(2):
        y = y - (y.erf() - x) * (y * y).exp() * (math.sqrt(math.pi) / 2)
    return torch.where(x.abs() == 1, x * math.inf, y)


@rewrites(aten.lgamma.default)
def lgamma(x: Tensor) -> Tensor:
    mirrored = torch.where(x < 0, 1 - x, x) * 1.0
    z = mirrored + _SHIFT
    series = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * z * z)) / z
    result = series - (mirrored[..., None] + torch.arange(_SHIFT)).log().sum(-1)
    return torch.where(x < 0, (math.pi / (math.pi * x).sin().abs()).log() - result, result)


@rewrites(aten.digamma.default)
def digamma(x: Tensor) -> Tensor:
    mirrored = torch.where(x < 0, 1 - x, x) * 1.0
    z = mirrored + _SHIFT
    series = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z)
    result = series - (mirrored[..., None] + torch.arange(_SHIFT)).reciprocal().sum(-1)
    return torch.where(x < 0, result - math.pi / (math.pi * x).tan(), result)


def _bitwise(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Any) -> Tensor:
    """Bit by bit, in 32-bit two's complement, which is all that Core ML has."""
    dtype = torch.result_type(x, y)
    if dtype == torch.bool:
        raise Unsuited
    if combine is torch.logical_and and isinstance(y, int) and y > 0 and y & (y + 1) == 0:
        return (x.long() % (y + 1)).to(dtype)
    x, y = x.long(), y.long() if isinstance(y, Tensor) else torch.full((), y)
    powers = 2 ** torch.arange(8 if dtype == torch.uint8 else 31)
    bits = combine(*(each[..., None] // powers % 2 == 1 for each in (x, y)))
    return ((bits * powers).sum(-1) + combine(x < 0, y < 0) * -(2**31)).to(dtype)


def _shift(function: Callable[[Any, Any], Tensor], x: Any, count: Any) -> Tensor:
    wide = x.long() if isinstance(x, Tensor) else x
    return function(wide, 2 ** (count.long() if isinstance(count, Tensor) else count)).to(
        torch.result_type(x, count)
    )


for _name in ("and", "or", "xor"):
    _packet = getattr(aten, f"bitwise_{_name}")
    rewrites(_packet.Tensor, _packet.Scalar)(partial(_bitwise, getattr(torch, f"logical_{_name}")))
    family(None)(_packet.Scalar_Tensor)(partial(lambda packet, x, y: packet(y, x), _packet))
for _side, _function in (("left", torch.mul), ("right", torch.floor_divide)):
    _packet, _method = getattr(aten, f"bitwise_{_side}_shift"), getattr(aten, f"__{_side[0]}shift__")
    rewrites(_packet.Tensor, _packet.Tensor_Scalar, _packet.Scalar_Tensor)(partial(_shift, _function))
    family(None)(_method.Tensor, _method.Scalar)(_packet)
