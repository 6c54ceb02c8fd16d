"""Keeps a norm within fp16, where the square of anything above 256 is infinite."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.nodes import arguments, origin, value
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.verify import runtime

aten = torch.ops.aten
_FP16_END, _MARGIN = torch.finfo(torch.float16).max, 2
# Divided by this, any row whose length fp16 holds can be squared and summed.
_SAFELY_SQUARED = 256
# A row is divided by the step for each of these sums of squares that it reaches.
_STEP = 8
_LIMITS = [_FP16_END / _MARGIN * _STEP ** (2 * count) for count in range(3)]


def steady_norms(graph: Graph, ledger: Ledger) -> None:
    """Divides each row by its largest value first, which a norm doesn't notice."""
    for mean in graph.fx.find_nodes(op="call_function", target=aten.mean.dim):
        if not (found := _norm_around(graph, mean)) or not ledger.allows("steady-norms"):
            continue
        x, epsilon, norm = found
        call, axes, floor = partial(add_call, graph, norm), mean.args[1], epsilon**0.5
        peak = call(aten.clamp.default, call(aten.amax.default, call(aten.abs.default, x), axes, True), floor)
        scaled = call(aten.div.Tensor, x, peak)
        least = call(aten.div.Tensor, graph.add_constant(norm.name, torch.tensor(floor)), peak)
        power = call(aten.mean.dim, call(aten.mul.Tensor, scaled, scaled), axes, True)
        power = call(aten.add.Tensor, power, call(aten.mul.Tensor, least, least))
        ledger.note("steady-norms", origin(mean))
        graph.substitute(norm, call(aten.mul.Tensor, scaled, call(aten.rsqrt.default, power)))
    graph.sweep()


def layer_norms(graph: Graph) -> list[Node]:
    return list(graph.fx.find_nodes(op="call_function", target=aten.native_layer_norm.default))


def nearly_overflowing(graph: Graph, method: Method, inputs: Tensors) -> list[Node]:
    """The layer norms that these inputs take within reach of fp16's end."""
    norms, found = set(layer_norms(graph)), []

    def see(node: Node, values: dict[Node, Any], _: Any) -> None:
        if node in norms and (values[node.all_input_nodes[0]].square().sum(-1) > _FP16_END / _MARGIN).any():
            found.append(node)

    # What the graph can't run is for verification to report.
    with suppress(IndexError, RuntimeError):
        if norms:
            runtime.call(Interpreter(graph, method, see), method, inputs)
    return found


def steady_layer_norms(graph: Graph, norms: list[Node], ledger: Ledger) -> None:
    """Shrinks only the rows whose sum of squares nears the end. Beside those the epsilon is nothing."""
    for norm in norms:
        x, shape, *_ = arguments(norm)
        if len(shape) != 1 or not isinstance(shape[0], int) or not ledger.allows("steady-norms"):
            continue
        call = partial(add_call, graph, norm)
        small = call(aten.mul.Tensor, x, 1 / _SAFELY_SQUARED)
        squares = call(aten.sum.dim_IntList, call(aten.mul.Tensor, small, small), [-1], True)
        for limit in _LIMITS:
            # 1 below the limit and 1/8 above it, as a power of two rounds nothing.
            fall = call(aten.mul.Tensor, squares, -_STEP * _SAFELY_SQUARED**2 / limit)
            factor = call(aten.clamp.default, call(aten.add.Tensor, fall, float(_STEP)), 1 / _STEP, 1.0)
            x = call(aten.mul.Tensor, x, factor)
        norm.update_arg(0, x)
        ledger.note("steady-norms", origin(norm))


def _norm_around(graph: Graph, mean: Node) -> tuple[Node, float, Node] | None:
    """Of `x * rsqrt(mean(x * x) + epsilon)`, however it is spelled: x, epsilon and the result."""
    square, axes, keeps_axes, _ = arguments(mean)
    if not keeps_axes or not axes or not _is_square(square) or len(mean.users) != 1:
        return None
    x, (total,) = square.args[0], mean.users
    if total.target not in (aten.add.Tensor, aten.add.Scalar) or len(total.users) != 1 or total.kwargs:
        return None
    added, (root,) = arguments(total)[1], total.users
    epsilon = graph.constants.get(added, added)
    if isinstance(epsilon, Node) or torch.as_tensor(epsilon).numel() != 1 or epsilon <= 0:
        return None
    is_inverse = root.target is aten.rsqrt.default or _is_power(root, -0.5)
    for norm in root.users:
        is_product = is_inverse and norm.target is aten.mul.Tensor and set(norm.args) == {x, root}
        is_quotient = (
            root.target is aten.sqrt.default and norm.target is aten.div.Tensor and norm.args == (x, root)
        )
        if (is_product or is_quotient) and value(x).dtype == torch.float32:
            return x, float(epsilon), norm
    return None


def _is_square(node: Node) -> bool:
    is_product = node.target is aten.mul.Tensor and node.args[0] is node.args[1]
    return is_product or node.target is aten.square.default or _is_power(node, 2)


def _is_power(node: Node, exponent: float) -> bool:
    return node.target is aten.pow.Tensor_Scalar and bool(node.args[1] == exponent)
