"""Fits a method's inputs and outputs to what a format can take and give, and records the mapping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Dimension, Feature, Method, Port
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.tensors import dtype_name, torch_dtype
from packhouse_workers.repairs.ledger import Ledger


@dataclass(frozen=True)
class Boundary:
    ranks: range
    # The type that carries each of the source's types.
    carrier: Callable[[torch.dtype], torch.dtype]


def fit(graph: Graph, source: Method, boundary: Boundary, ledger: Ledger) -> Method:
    """The features get the ports' names; a format may rename them afterwards."""
    inputs = [with_feature(port, boundary, ledger) for port in source.inputs]
    outputs = [with_feature(port, boundary, ledger) for port in source.outputs]
    graph.inputs = [_fit_input(graph, node, port) for node, port in zip(graph.inputs, inputs, strict=True)]
    fitted = {
        node: graph.insert(graph.output, partial(_to_feature, port), node) if _differs(port) else node
        for node, port in zip(graph.results, outputs, strict=True)
    }
    graph.outputs = [*graph.outputs[: len(graph.state)], *map(fitted.__getitem__, graph.results)]
    return Method(name=source.name, inputs=inputs, outputs=outputs, state=source.state)


def with_feature(port: Port, boundary: Boundary, ledger: Ledger) -> Port:
    dtype, shape = torch_dtype(port.dtype), port.shape
    needed = []
    if dtype.is_complex:
        dtype, shape = dtype.to_real(), [*shape, 2]
        needed.append("real-pairs")
    if boundary.carrier(dtype) != dtype:
        needed.append("narrow-dtypes")
    if len(shape) >= boundary.ranks.stop:
        shape = _merged(shape, boundary.ranks.stop - 1, _product)
        needed.append("lower-rank")
        if sum(not isinstance(size, int) for size in port.shape) > 1:
            raise RefusedError(f"{port.name!r} has too high a rank, and more than one flexible axis")
    elif len(shape) < boundary.ranks.start:
        shape = [1]
    for name in needed:
        if not ledger.allows(name):
            cause = Cause(
                f"{port.name!r} is {port.dtype} of rank {len(port.shape)}",
                hint=f"take {name} out of skip_repairs",
            )
            raise RefusedError("the format can't take or give this tensor", [cause])
        ledger.note(name, port.name)
    feature = Feature(name=port.name, dtype=dtype_name(boundary.carrier(dtype)), shape=shape)
    return port.model_copy(update={"feature": feature})


def _product(sizes: Sequence[Dimension]) -> Dimension:
    return torch.Size(sizes).numel() if all(isinstance(size, int) for size in sizes) else None  # type: ignore[arg-type]


def _merged(shape: Sequence[Any], rank: int, product: Callable[[Sequence[Any]], Any]) -> list[Any]:
    """The leading axes as one."""
    leading = len(shape) - rank + 1
    return [product(shape[:leading]), *shape[leading:]]


def _differs(port: Port) -> bool:
    assert port.feature
    return (port.dtype, port.shape) != (port.feature.dtype, port.feature.shape)


def _to_feature(port: Port, tensor: torch.Tensor) -> torch.Tensor:
    assert port.feature
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    rank = len(port.feature.shape)
    if tensor.dim() != rank:
        tensor = tensor.flatten(0, max(tensor.dim() - rank, 0))
    return tensor.to(torch_dtype(port.feature.dtype))


def _fit_input(graph: Graph, node: Node, port: Port) -> Node:
    if not _differs(port):
        return node
    original = value(node)
    with graph.fake_mode:
        carried = _to_feature(port, graph.blank(original.shape, original.dtype))
    feature = graph.add_placeholder(node.name, carried.shape, carried.dtype)

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        shape = [*port.shape, 2] if original.is_complex() else port.shape
        if tensor.dim() != len(shape):
            tensor = tensor.reshape([size if isinstance(size, int) else -1 for size in shape])
        tensor = tensor.to(original.dtype.to_real())
        return torch.complex(tensor[..., 0], tensor[..., 1]) if original.is_complex() else tensor

    first = next(each for each in graph.fx.nodes if each.op != "placeholder")
    graph.substitute(node, graph.insert(first, restore, feature))
    return feature
