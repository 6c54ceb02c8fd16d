"""A graph's operator calls with real operands, and small graphs that hold some of them side by side."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.utils import _pytree as pytree

from packhouse_shared.interface import Method, Port
from packhouse_workers.ir.annotations import IS_CONSTANT
from packhouse_workers.ir.attention import CACHE_OPERATORS
from packhouse_workers.ir.folder import SampleInfo
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.interpreter import Interpreter
from packhouse_workers.ir.nodes import evaluate, signature, tensors_in
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.ir.tensors import dtype_name


@dataclass
class Call:
    node: Node
    operands: dict[Node, Any]
    # What PyTorch gives, by the result's number; None where there is one result.
    results: dict[int | None, Tensor]


def record(
    graph: Graph, method: Method, inputs: Sequence[Tensor], wanted: Callable[[Node], bool]
) -> list[Call]:
    """Runs the graph in PyTorch. Of calls with one signature, only the first is kept."""
    calls: dict[str, Call] = {}

    def note(node: Node, values: dict[Node, Any], result: Any) -> None:
        is_operator = isinstance(node.target, torch._ops.OpOverload) and tensors_in(node)
        # A cache works only as state, so it can't be tried alone.
        if (
            is_operator
            and node.target not in CACHE_OPERATORS
            and wanted(node)
            and signature(node) not in calls
        ):
            numbers: list[Any] = (
                [None] if isinstance(result, Tensor) else [user.args[1] for user in node.users]
            )
            calls[signature(node)] = Call(
                node,
                {source: values[source] for source in node.all_input_nodes},
                {number: result if number is None else result[number] for number in numbers},
            )

    with suppress(RuntimeError, IndexError):  # An earlier call is at fault.
        Interpreter(graph, method, note).run_in_order(inputs)
    return list(calls.values())


class _Nothing(torch.nn.Module):
    def forward(self) -> tuple[()]:
        return ()


def side_by_side(calls: Sequence[Call]) -> tuple[Graph, Method, SavedSample, list[Call]]:
    """A model in which no call depends on another, its one sample, and the call behind each output."""
    graph = Graph(torch.export.export(_Nothing(), ()))
    sample = SavedSample({}, {}, SampleInfo(real=False, calibration=True))

    def operand(source: Node, given: Any) -> Any:
        if not isinstance(given, Tensor):
            return given
        if IS_CONSTANT.of(source):
            return graph.add_constant(source.name, given)
        name = f"input_{len(graph.inputs)}"
        graph.inputs.append(graph.add_placeholder(name, given.shape, given.dtype))
        sample.inputs[name] = given.resolve_conj()
        return graph.inputs[-1]

    def add(target: Any, args: Any, kwargs: Any, result: Any) -> Node:
        with graph.fx.inserting_before(graph.output):
            node: Node = graph.fx.call_function(target, args, kwargs)
        node.meta["val"] = pytree.tree_map_only(Tensor, lambda x: graph.blank(x.shape, x.dtype), result)
        return node

    outputs = []
    owners: list[Call] = []
    for call in calls:
        operands = {source: operand(source, given) for source, given in call.operands.items()}
        args, kwargs = map_arg((call.node.args, call.node.kwargs), operands.__getitem__)
        whole = call.results[None] if None in call.results else evaluate(call.node, call.operands)
        node = add(call.node.target, args, kwargs, whole)
        for number, result in call.results.items():
            outputs.append(node if number is None else add(operator.getitem, (node, number), {}, result))
            sample.outputs[f"output_{len(owners)}"] = result.resolve_conj()
            owners.append(call)
    graph.outputs = outputs
    inputs, results = (
        [Port(name=name, dtype=dtype_name(x.dtype), shape=[*x.shape]) for name, x in tensors.items()]
        for tensors in (sample.inputs, sample.outputs)
    )
    return graph, Method(name="forward", inputs=inputs, outputs=results), sample, owners
