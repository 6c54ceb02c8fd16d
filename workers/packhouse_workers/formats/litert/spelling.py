"""Spells a repaired graph in the forms that LiteRT's converter lowers to operators of its runtime."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from packhouse_workers.formats.integers import promote_to_floats
from packhouse_workers.formats.tracing import insert_alike
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, same_shape, spread, tensors_in, value

aten = torch.ops.aten
_OTHER_FLOATS = (torch.float64, torch.float16, torch.bfloat16)
_BROADCASTING = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


def _topk(x: Tensor, count: int, axis: int, largest: bool, _: bool) -> Any:
    """The converter's own lowering is a sort, which the runtime lacks."""
    keys = x if largest else -x if x.is_floating_point() else -1 - x
    found, places = torch.ops.tfl.topk_v2(keys.transpose(axis, -1), count)
    found = found if largest else -found if x.is_floating_point() else -1 - found
    return found.transpose(axis, -1), places.long().transpose(axis, -1)


def _scatter(x: Tensor, axis: int, places: Tensor, update: Tensor) -> Any:
    """The converter narrows int64 everywhere but inside a scatter."""
    if x.is_floating_point():
        return x.scatter(axis, places, update)
    return x.int().scatter(axis, places, update.int()).to(x.dtype)


def _scatter_add(x: Tensor, axis: int, places: Tensor, update: Tensor) -> Tensor:
    """The runtime can't load the converter's own form, so each slot sums the updates that name it."""
    axis %= x.dim()
    slots = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.dim() - axis))
    chosen = torch.where(places.unsqueeze(axis) == slots, update.unsqueeze(axis), 0)
    return (x + chosen.sum(axis + 1)).to(x.dtype)


def _place_of(operator: Any, x: Tensor, axis: int | None, keeps: bool) -> Any:
    """The converter fails on int64, and where there is only one to choose from."""
    if x.dim() and (x.numel() if axis is None else x.shape[axis]) > 1:
        return operator(x.int() if x.dtype == torch.int64 else x, axis, keeps)
    return (x != x).sum(axis, keeps) * 0


def _power(base: Any, exponent: Any) -> Any:
    """Of integers, the converter would take it in float64, which the runtime lacks."""
    dtype = torch.result_type(base, exponent)
    if dtype.is_floating_point:
        return base**exponent
    if isinstance(exponent, int):
        return reduce(torch.mul, [base] * exponent, torch.ones_like(base))
    return (base ** exponent.float()).round().to(dtype)


def _product(operator: Any, x: Tensor, y: Tensor) -> Any:
    return operator(x, y) if x.is_floating_point() else (x[..., None] * y.unsqueeze(-3)).sum(-2).to(x.dtype)


def _compared(operator: Any, x: Tensor, number: Any) -> Any:
    return operator(x.float() if isinstance(number, float) else x, number)


def _xor(x: Tensor, y: Tensor) -> Any:
    """The runtime has none for bools."""
    return (x | y) & (x & y).logical_not() if torch.result_type(x, y) == torch.bool else x ^ y


def _divide(x: Tensor, divisor: Any, rounding: str | None) -> Any:
    """The converter's own, on floats, rounds in a way that the runtime lacks."""
    if not (rounding and torch.result_type(x, divisor).is_floating_point):
        return x.div(divisor, rounding_mode=rounding)
    quotient = x / divisor
    return quotient.floor() if rounding == "floor" else quotient.abs().floor() * quotient.sign()


def _cat(parts: list[Tensor], axis: int) -> Tensor:
    dtype = reduce(torch.promote_types, (each.dtype for each in parts))
    return torch.cat([each.to(dtype) for each in parts], axis)


def _cut_afterwards(x: Tensor, kernel: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    """The runtime's transposed convolution has two paddings, and the converter fills any extra with zeros."""
    stride, padding, dilation, _, extra, groups = options
    rank = x.dim() - 2
    whole = aten.convolution(x, kernel, None, stride, [0] * rank, dilation, True, [0] * rank, groups)
    for axis, cut, more in zip(range(2, x.dim()), spread(padding, rank), spread(extra, rank), strict=True):
        size = whole.shape[axis] - 2 * cut + more
        if more > cut:
            whole = aten.constant_pad_nd(whole, [0, 0] * (x.dim() - 1 - axis) + [0, more - cut])
        whole = whole.narrow(axis, cut, size)
    result: Tensor = whole if bias is None else whole + bias.reshape(-1, *[1] * rank)
    return result


def _has_own_padding(layer: Node) -> bool:
    """Not none, nor that which makes the result the input's size times the stride."""
    _, kernel, _, stride, padding, _, is_transposed, extra, _ = arguments(layer)
    sizes = value(kernel).shape[2:]
    same = [(size - step) / 2 for size, step in zip(sizes, spread(stride, len(sizes)), strict=True)]
    return bool(is_transposed and (any(extra) or (any(padding) and spread(padding, len(sizes)) != same)))


def _in_place(kernel: Tensor) -> Tensor:
    """The converter would put a computed kernel's channels last, and not tell its convolution."""
    return kernel.flatten().reshape(kernel.shape)


def _is_transposed_later(node: Node) -> bool:
    def sizes(each: Node) -> list[Any]:
        return [size for size in value(each).shape if size != 1]

    return any(
        user.target in (aten.transpose.int, aten.permute.default)
        or (user.target is aten.reshape.default and sizes(user) == sizes(node) and _is_transposed_later(user))
        for user in node.users
    )


def _copies(x: Tensor, shape: list[int]) -> Tensor:
    """The converter would transpose before it expands, by a mere reshape: wrong for keys that heads share."""
    x = x.reshape(*[1] * (len(shape) - x.dim()), *x.shape)
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = x.index_select(axis, torch.zeros(size, dtype=torch.int32))
    return x


_SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.topk.default: _topk,
    aten.argmax.default: partial(_place_of, torch.argmax),
    aten.argmin.default: partial(_place_of, torch.argmin),
    aten.index_select.default: lambda x, axis, places: x.index_select(axis, places.flatten()),
    **dict.fromkeys((aten.pow.Scalar, aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor), _power),
    **{each: partial(_product, each) for each in (aten.mm.default, aten.bmm.default)},
    **{
        each.Scalar: partial(_compared, each)
        for each in (aten.gt, aten.ge, aten.lt, aten.le, aten.eq, aten.ne)
    },
    # The converter narrows int64 only after it has looked for this kernel.
    aten.abs.default: lambda x: x.int().abs().long() if x.dtype == torch.int64 else x.abs(),
    aten.bitwise_not.default: lambda x: x.logical_not() if x.dtype == torch.bool else x * -1 - 1,
    aten.logical_xor.default: lambda x, y: _xor(x.bool(), y.bool()),
    aten.bitwise_xor.Tensor: _xor,
    aten.cat.default: _cat,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.scatter.src: _scatter,
    aten.scatter_add.default: _scatter_add,
}


def respell(graph: Graph) -> None:
    promote_to_floats(graph)
    _keep_to_fp32(graph)
    _broadcast_instead_of_expanding(graph)
    for node in graph.operations():
        if node.target in _SPELLINGS:
            graph.substitute(node, insert_alike(graph, node, _SPELLINGS[node.target], *arguments(node)))
        elif node.target is aten.expand.default and _is_transposed_later(node):
            graph.substitute(node, insert_alike(graph, node, _copies, node.args[0], [*value(node).shape]))
        elif node.target is aten.convolution.default:
            if node.args[1] not in graph.constants:
                node.update_arg(1, graph.insert(node, _in_place, node.args[1]))
            if _has_own_padding(node):
                graph.substitute(node, graph.insert(node, _cut_afterwards, *arguments(node)))


def _broadcast_instead_of_expanding(graph: Graph) -> None:
    """The converter puts a picture's channels last, and not those of a gate that was expanded to it."""
    for node in graph.fx.find_nodes(op="call_function", target=aten.expand.default):
        for user in [each for each in node.users if each.target in _BROADCASTING]:
            others = tensors_in([each for each in user.all_input_nodes if each is not node])
            if any(same_shape(each, value(user)) for each in others):
                user.replace_input_with(node, node.all_input_nodes[0])
    graph.sweep()


def _keep_to_fp32(graph: Graph) -> None:
    """Few of the runtime's kernels take any other float."""

    def narrowed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf.dtype in _OTHER_FLOATS:
            return graph.blank(leaf.shape, torch.float32)
        return torch.float32 if isinstance(leaf, torch.dtype) and leaf in _OTHER_FLOATS else leaf

    for node in graph.fx.nodes:
        node.args, node.kwargs = pytree.tree_map(narrowed, (node.args, node.kwargs))
        node.meta["val"] = pytree.tree_map(narrowed, value(node))
        node.meta.pop("tensor_meta", None)
    for node, tensor in graph.constants.items():
        graph.constants[node] = tensor.to(value(node).dtype)
