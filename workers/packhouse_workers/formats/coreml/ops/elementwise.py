"""Operators on each element."""

from functools import partial, reduce
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch.fx import Node

from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.ops.shapes import expand
from packhouse_workers.formats.coreml.site import Site, cast, nowhere
from packhouse_workers.ir.nodes import computes, is_static, same_size, value

aten = torch.ops.aten


def _unary(name: str, at: Site, x: Node) -> Var:
    return getattr(mb, name)(x=at(x))


def _on_floats(name: str, at: Site, x: Node) -> Var:
    """Leaves integers as they are."""
    return _unary(name, at, x) if at.result.is_floating_point() else at(x)


def _with_epsilon(name: str, at: Site, x: Node) -> Var:
    return getattr(mb, name)(x=at(x), epsilon=at(0.0))


for _name in "abs sign exp sqrt sin cos tan asin acos atan sinh cosh tanh atanh erf sigmoid silu".split():  # noqa: SIM905
    lowers(getattr(aten, _name).default)(partial(_unary, _name))
for _name in ("floor", "ceil"):
    lowers(getattr(aten, _name).default)(partial(_on_floats, _name))
for _operator, _name in ((aten.log, "log"), (aten.rsqrt, "rsqrt"), (aten.reciprocal, "inverse")):
    lowers(_operator.default)(partial(_with_epsilon, _name))

lowers(aten.neg.default)(lambda at, x: mb.mul(x=at(x), y=at(-1)))
lowers(aten.relu.default)(
    lambda at, x: mb.relu(x=at(x)) if at.result.is_floating_point() else mb.maximum(x=at(x), y=at(0))
)
lowers(aten.leaky_relu.default)(lambda at, x, slope: mb.leaky_relu(x=at(x), alpha=at(slope)))
lowers(aten.hardsigmoid.default)(lambda at, x: mb.sigmoid_hard(x=at(x), alpha=at(1 / 6), beta=at(0.5)))
lowers(aten.gelu.default)(
    lambda at, x, kind: mb.gelu(x=at(x), mode="TANH_APPROXIMATION" if kind == "tanh" else "EXACT")
)
lowers(aten.elu.default, when=lambda x, alpha, *scales: scales == (1, 1))(
    lambda at, x, alpha, *_: mb.elu(x=at(x), alpha=at(alpha))
)


@lowers(aten.softplus.default, when=lambda x, beta, limit: beta > 0 and limit >= 10)
def softplus(at: Site, x: Node, beta: float, _: float) -> Var:
    scaled = mb.mul(x=at(x), y=at(beta))
    if at.float == "fp32":
        return mb.real_div(x=mb.softplus(x=scaled), y=at(beta))
    # Device rule softplus-overflow. Past 10, fp16 can't tell the result from x.
    bounded = mb.softplus(x=mb.minimum(x=scaled, y=at(10)))
    return mb.maximum(x=mb.real_div(x=bounded, y=at(beta)), y=at(x))


@lowers(aten.round.default)
def round_to_even(at: Site, x: Node) -> Var:
    """Device rule round-ties."""
    if not at.result.is_floating_point():
        return at(x)
    low = mb.floor(x=at(x))
    rest, half = mb.sub(x=at(x), y=low), mb.mul(x=low, y=at(0.5))
    is_odd_tie = mb.logical_and(x=mb.equal(x=rest, y=at(0.5)), y=mb.not_equal(x=half, y=mb.floor(x=half)))
    return mb.add(x=low, y=cast(mb.logical_or(x=mb.greater(x=rest, y=at(0.5)), y=is_odd_tie), at.float))


@lowers(aten._to_copy.default)
def to_copy(at: Site, x: Node, *_: Any) -> Var:
    if not computes(at.node):
        return at.scope.values[x] if x in at.scope.values else at(x)
    if at.result.dtype == torch.bool and value(x).dtype != torch.bool:
        return mb.not_equal(x=at.own(x), y=at(0, at.kind(value(x).dtype)))
    return at(x) if at.result.is_floating_point() else cast(at.own(x), at.kind(at.result.dtype))


def _binary(name: str, on_bools: str | None, at: Site, x: Any, y: Any) -> Var:
    return getattr(mb, on_bools if on_bools and at.result.dtype == torch.bool else name)(x=at(x), y=at(y))


def _sum(name: str, at: Site, x: Any, y: Any, alpha: float) -> Var:
    if alpha == 1:
        return _binary(name, "logical_or", at, x, y)
    return getattr(mb, name)(x=at(x), y=mb.mul(x=at(y), y=at(alpha)))


lowers(aten.add.Tensor, aten.add.Scalar)(partial(_sum, "add"))
lowers(aten.sub.Tensor, aten.sub.Scalar)(partial(_sum, "sub"))
lowers(aten.mul.Tensor, aten.mul.Scalar)(partial(_binary, "mul", "logical_and"))
lowers(aten.div.Tensor, aten.div.Scalar)(partial(_binary, "real_div", None))
lowers(aten.maximum.default)(partial(_binary, "maximum", "logical_or"))
lowers(aten.minimum.default)(partial(_binary, "minimum", "logical_and"))


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode, when=lambda x, y, rounding: rounding == "floor")
def floor_divide(at: Site, x: Any, y: Any, _: str) -> Var:
    if at.result.is_floating_point():
        # coremltools drops a floor_div by 1, with its floor.
        return mb.floor(x=mb.real_div(x=at(x), y=at(y)))
    return mb.floor_div(x=at(x), y=at(y))


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(at: Site, x: Any, exponent: Any) -> Var:
    if exponent == 2:
        return mb.mul(x=at(x), y=at(x))
    base = at.scope.graph.constants.get(x) if isinstance(x, Node) else torch.tensor(x)
    if base is None or not (base == 2).all():
        return mb.pow(x=at(x), y=at(exponent))
    # Device rule power-of-two. Unlike an exponential, this is exact for whole exponents.
    kind = at.float if at.result.is_floating_point() else "fp32"
    halved = mb.mul(x=at(exponent, kind), y=at(0.5, kind))
    return cast(mb.pow(x=at(torch.full_like(base, 4).tolist(), kind), y=halved), at.kind(at.result.dtype))


def _compare(name: str, at: Site, x: Any, y: Any) -> Var:
    def is_float(operand: Any) -> bool:
        return isinstance(operand, float | torch.SymFloat) or (
            isinstance(operand, torch.Tensor) and operand.is_floating_point()
        )

    kind = at.float if is_float(value(x)) or is_float(value(y)) else "int32"
    return getattr(mb, name)(x=at(x, kind), y=at(y, kind))


for _short, _name in {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}.items():  # fmt: skip
    lowers(getattr(aten, _short).Tensor, getattr(aten, _short).Scalar)(partial(_compare, _name))


def _are_bools(*operands: Any) -> bool:
    return all(isinstance(each, bool) or getattr(each, "dtype", None) == torch.bool for each in operands)


def _truth(at: Site, x: Any) -> Any:
    return at(x) if _are_bools(value(x)) else _compare("not_equal", at, x, 0)


def _logical(name: str, at: Site, x: Any, y: Any) -> Var:
    return getattr(mb, name)(x=_truth(at, x), y=_truth(at, y))


for _name in ("and", "or", "xor"):
    _bitwise = getattr(aten, f"bitwise_{_name}")
    lowers(getattr(aten, f"logical_{_name}").default)(partial(_logical, f"logical_{_name}"))
    lowers(_bitwise.Tensor, _bitwise.Scalar, when=_are_bools)(partial(_logical, f"logical_{_name}"))
lowers(aten.logical_not.default)(lambda at, x: mb.logical_not(x=_truth(at, x)))
lowers(aten.bitwise_not.default)(
    lambda at, x: mb.logical_not(x=at(x)) if _are_bools(value(x)) else mb.sub(x=at(-1), y=at(x))
)


@lowers(aten.where.self)
def where(at: Site, chosen: Node, x: Node, y: Node) -> Var:
    def is_full(shape: torch.Size) -> bool:
        return len(shape) == at.result.dim() and all(map(same_size, shape, at.result.shape))

    operands = [(at(chosen, "bool"), chosen), (at(x), x), (at(y), y)]
    if is_static(at.result) and not at.scope.is_one_of_several:
        # MIL takes the result's shape from the two choices alone.
        spans = is_full(torch.broadcast_shapes(value(x).shape, value(y).shape))
        return mb.select(cond=operands[0][0], a=at(x) if spans else expand(at, x), b=at(y))

    # Device rule select-broadcast.
    full = [operand for operand, node in operands if is_full(value(node).shape)]
    spanning = full[:1] or [operand for operand, node in operands if value(node).dim()]
    false = reduce(lambda x, y: mb.logical_or(x=x, y=y), map(nowhere, spanning))

    def widened(operand: Var, node: Node) -> Var:
        if is_full(value(node).shape):
            return operand
        if operand.dtype == false.dtype:
            return mb.logical_or(x=operand, y=false)
        return mb.add(x=operand, y=cast(false, at.kind(at.result.dtype)))

    condition, first, second = (widened(*each) for each in operands)
    return mb.select(cond=condition, a=first, b=second)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)
def clamp(at: Site, x: Node, low: Any, high: Any) -> Var:
    are_numbers = all(isinstance(bound, int | float) for bound in (low, high))
    if are_numbers and at.result.is_floating_point() and at(low) < at(high):
        return mb.clip(x=at(x), alpha=at(low), beta=at(high))
    result = at(x) if low is None else mb.maximum(x=at(x), y=at(low))
    return result if high is None else mb.minimum(x=result, y=at(high))
