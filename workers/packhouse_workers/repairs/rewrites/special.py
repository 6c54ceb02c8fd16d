"""Special functions, and operations on the bits of integers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family

aten = torch.ops.aten
rewrites = family("rewrite-arithmetic")
# From here on, three terms of Stirling's series reach fp32's precision.
_SHIFT = 6
_EUCLID_STEPS = 32
# Six standard deviations to each side, for arguments up to 450.
_GAMMA_TERMS = 256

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


@rewrites(aten.igamma.default)
def igamma(a: Tensor, x: Tensor) -> Tensor:
    """The terms of its series that lie around the largest."""
    a, x = a[..., None], x[..., None]
    powers = a + (x - a - _GAMMA_TERMS // 2).floor().clamp(min=0) + torch.arange(_GAMMA_TERMS)
    return (powers * x.log() - x - (powers + 1).lgamma()).exp().sum(-1).clamp(max=1)


rewrites(aten.igammac.default)(lambda a, x: 1 - igamma(a, x))


@rewrites(aten.digamma.default)
def digamma(x: Tensor) -> Tensor:
    mirrored = torch.where(x < 0, 1 - x, x) * 1.0
    z = mirrored + _SHIFT
    series = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z)
    result = series - (mirrored[..., None] + torch.arange(_SHIFT)).reciprocal().sum(-1)
    return torch.where(x < 0, result - math.pi / (math.pi * x).tan(), result)


@rewrites(aten.polygamma.default)
def polygamma(order: int, x: Tensor) -> Tensor:
    """Hurwitz's zeta function: its first terms, and Euler and Maclaurin's estimate of the rest."""
    if not order:
        return digamma(x)

    def of_positive(x: Tensor) -> Tensor:
        z, power = x + _SHIFT, order + 1
        rest = z**-order * (
            1 / order + (0.5 + power / (12 * z) * (1 - (power + 1) * (power + 2) / (60 * z * z))) / z
        )
        total = ((x[..., None] + torch.arange(_SHIFT)) ** -power).sum(-1) + rest
        return total * ((-1) ** power * math.factorial(order))  # type: ignore[no-any-return]

    # The reflection formula needs this derivative of the cotangent, which is a polynomial in it.
    terms = Polynomial([0, 1])
    for _ in range(order):
        terms = terms.deriv() * Polynomial([-1, 0, -1])
    cotangent, derivative = (math.pi * (x - x.round())).tan().reciprocal(), torch.zeros(())
    for coefficient in terms.coef[::-1].tolist():
        derivative = derivative * cotangent + coefficient
    direct = of_positive(torch.where(x < 0, 1 - x, x) * 1.0)
    return torch.where(x < 0, (-1) ** order * direct - math.pi ** (order + 1) * derivative, direct)


@rewrites(aten.frexp.Tensor)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    exponent = torch.where(x == 0, 0, x.abs().log2().floor() + 1)
    size = (x / 2**exponent).abs()  # The logarithm may round across a power of two.
    exponent = exponent + (size >= 1).to(x.dtype) - ((size < 0.5) & (size > 0)).to(x.dtype)
    return x / 2**exponent, exponent.int()


@rewrites(aten.gcd.default, torch.ops.prims.gcd.default)
def gcd(x: Tensor, y: Tensor) -> Tensor:
    """Euclid's steps, with the nearest multiple, at least halve a number of 32 bits each."""
    first, second = torch.broadcast_tensors(x.long().abs(), y.long().abs())
    for _ in range(_EUCLID_STEPS):
        rest = first % second.clamp(min=1)
        first, second = torch.where(second == 0, first, second), torch.minimum(rest, second - rest)
    divisor: Tensor = first.to(torch.result_type(x, y))
    return divisor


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
