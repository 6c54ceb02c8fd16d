"""Complex tensors as two real ones.

Each complex result is rebuilt as `aten.complex(real, imaginary)`.
Its users read the two parts, so it drops out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, is_static, overloads, value
from packhouse_workers.repairs import fourier
from packhouse_workers.repairs.fourier import Pair
from packhouse_workers.repairs.rewrites import Unsuited

aten = torch.ops.aten


def is_pair(node: Any) -> bool:
    return isinstance(node, Node) and node.target is aten.complex.default


def candidates(graph: Graph, node: Node) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    target: Any = node.target
    if target in fourier.RULES:
        name, rule, given = "real-fourier", fourier.RULES[target], arguments(node)
    elif target in _RULES:
        name, rule, given = "real-pairs", _RULES[target], arguments(node)
    elif target in _LINEAR:
        name, rule, given = "real-pairs", partial(_each_part, target), [node.args, node.kwargs]
    elif target in _PRODUCTS:
        name, rule, given = "real-pairs", partial(_product, target), list(node.args)
    else:
        return

    def function(*values: Any) -> Any:
        result = rule(*values)
        if not isinstance(result, Pair):
            return result
        real, imaginary = torch.broadcast_tensors(*result)
        dtype = value(node).dtype.to_real()
        return torch.complex(real.to(dtype), imaginary.to(dtype))

    # map_arg would turn a Pair back into a plain tuple if it walked the result.
    yield (
        name,
        function,
        pytree.tree_map_only(Node, partial(_parts, graph, node), map_arg(given, lambda each: each)),
    )


def _parts(graph: Graph, user: Node, node: Node) -> Any:
    if is_pair(node):
        if is_static(*node.args) and value(node.args[0]).shape == value(node.args[1]).shape:
            return Pair(*node.args)  # type: ignore[arg-type]
        return Pair(*graph.insert(user, torch.broadcast_tensors, *node.args))
    if node in graph.constants and (constant := graph.constants[node]).is_complex():
        return Pair(*(graph.add_constant(node.name, part) for part in (constant.real, constant.imag)))  # type: ignore[arg-type]
    if isinstance(value(node), Tensor) and value(node).is_complex():
        # Its maker is reported as unsupported; this lets the rest of the graph be looked at.
        return Pair(*graph.insert(user, lambda z: (z.real, z.imag), node))
    return node


def _split(z: Any) -> Any:
    if isinstance(z, Pair):
        return z
    return Pair(z, torch.zeros_like(z)) if isinstance(z, Tensor) else Pair(z.real, z.imag)


def _is_complex(z: Any) -> bool:
    return isinstance(z, Pair | complex)


def _each_part(operator: Any, args: Any, kwargs: Any) -> Pair:
    """For an operator that only moves or sums its floating operands."""

    def part(index: int, z: Any) -> Any:
        is_operand = _is_complex(z) or (isinstance(z, Tensor) and z.is_floating_point())
        if isinstance(z, torch.dtype):
            return z.to_real()
        return _split(z)[index] if is_operand else z

    if operator in _FILLS and args[-1] != 0 and not isinstance(args[-1], list | tuple):
        raise Unsuited
    both = (pytree.tree_map(partial(part, index), (args, kwargs), is_leaf=_is_complex) for index in (0, 1))
    return Pair(*(operator(*part_args, **part_kwargs) for part_args, part_kwargs in both))


def _product(operator: Any, a: Any, b: Any, *rest: Any) -> Pair:
    if rest:
        raise Unsuited
    if not _is_complex(b):
        return Pair(operator(a.real, b), operator(a.imag, b))
    if not _is_complex(a):
        return Pair(operator(a, b.real), operator(a, b.imag))
    return Pair(
        operator(a.real, b.real) - operator(a.imag, b.imag),
        operator(a.real, b.imag) + operator(a.imag, b.real),
    )


def _add(a: Any, b: Any, alpha: Any = 1) -> Pair:
    a, b = _split(a), _split(b if alpha == 1 else _product(torch.mul, _split(b), alpha))
    return Pair(a.real + b.real, a.imag + b.imag)


def _reciprocal(z: Any) -> Pair:
    square = z.real * z.real + z.imag * z.imag
    return Pair(z.real / square, -z.imag / square)


def _divide(a: Any, b: Any) -> Pair:
    return _product(torch.mul, a, _reciprocal(b)) if _is_complex(b) else Pair(a.real / b, a.imag / b)


def _polar(radius: Tensor, angle: Tensor) -> Pair:
    return Pair(radius * angle.cos(), radius * angle.sin())


def _abs(z: Pair) -> Tensor:
    return torch.hypot(z.real, z.imag)


def _angle(z: Pair) -> Tensor:
    return torch.atan2(z.imag, z.real)


def _power(z: Pair, exponent: Any) -> Pair:
    if _is_complex(exponent):
        raise Unsuited
    return _product(torch.mul, z, z) if exponent == 2 else _polar(_abs(z) ** exponent, _angle(z) * exponent)


def _sign(z: Pair) -> Pair:
    size = _abs(z)
    return _divide(z, torch.where(size == 0, 1, size))


def _tanh(z: Pair) -> Pair:
    real, imaginary = z.real.tanh(), z.imag.tan()
    return _divide(Pair(real, imaginary), Pair(torch.ones_like(real), real * imaginary))


def _equal(a: Any, b: Any) -> Tensor:
    a, b = _split(a), _split(b)
    return torch.logical_and(a.real == b.real, a.imag == b.imag)


def _cast(z: Any, dtype: torch.dtype | None, *_: Any) -> Any:
    return _split(z) if dtype is None or dtype.is_complex else z.real.to(dtype)


def _copy(destination: Any, source: Any, *_: Any) -> Any:
    if not _is_complex(destination):
        return aten.copy(destination, source.real)
    return Pair(*(aten.copy(destination.real, part) for part in _split(source)))


def _zeros_like(z: Any, dtype: torch.dtype | None, *_: Any) -> Any:
    zeros = torch.zeros_like(_split(z).real)
    return _split(zeros) if dtype is None or dtype.is_complex else zeros.to(dtype)


_FILLS = [aten.constant_pad_nd.default]
_LINEAR = overloads(
    *_FILLS, aten.reshape, aten.permute, aten.transpose.int, aten.t, aten.unsqueeze, aten.squeeze,
    aten.expand, aten.slice.Tensor, aten.select.int, aten.cat, aten.stack, aten.flip, aten.roll, aten.repeat,
    aten.neg, aten.index.Tensor, aten.index_select, aten.gather, aten.index_put, aten.slice_scatter,
    aten.select_scatter, aten.where.self, aten.sum, aten.mean, aten.cumsum, aten.diagonal, aten.unfold,
    aten.tril, aten.triu, aten.zeros, aten.new_zeros,
)  # fmt: skip
_PRODUCTS = overloads(aten.mul, aten.mm, aten.bmm, aten.matmul, aten.dot)
_RULES: dict[Any, Callable[..., Any]] = {
    aten.view_as_real.default: lambda z: torch.stack(list(z), -1),
    aten.view_as_complex.default: lambda x: Pair(x[..., 0], x[..., 1]),
    aten.real.default: lambda z: z.real,
    aten.imag.default: lambda z: z.imag,
    aten.abs.default: _abs,
    aten.angle.default: _angle,
    aten.sgn.default: _sign,
    aten.polar.default: _polar,
    aten.exp.default: lambda z: _polar(z.real.exp(), z.imag),
    aten.sin.default: lambda z: Pair(z.real.sin() * z.imag.cosh(), z.real.cos() * z.imag.sinh()),
    aten.cos.default: lambda z: Pair(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh()),
    aten.tanh.default: _tanh,
    aten.full.default: lambda shape, fill, *_: Pair(*(torch.full(shape, part) for part in _split(fill))),
    **dict.fromkeys([aten.eq.Tensor, aten.eq.Scalar], _equal),
    **dict.fromkeys([aten.ne.Tensor, aten.ne.Scalar], lambda a, b: ~_equal(a, b)),
    aten.log.default: lambda z: Pair(_abs(z).log(), _angle(z)),
    aten.sqrt.default: lambda z: _power(z, 0.5),
    aten.pow.Tensor_Scalar: _power,
    aten.reciprocal.default: _reciprocal,
    aten.div.Tensor: _divide,
    aten.add.Tensor: _add,
    aten.sub.Tensor: lambda a, b, alpha: _add(a, b, -alpha),
    aten.rsub.Scalar: lambda a, b, alpha: _add(b, a, -alpha),
    aten._to_copy.default: _cast,
    aten.copy.default: _copy,
    aten.zeros_like.default: _zeros_like,
    **dict.fromkeys([aten._conj.default, aten._conj_physical.default], lambda z: Pair(z.real, -z.imag)),
}
