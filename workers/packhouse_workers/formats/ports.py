"""Names a method's features, and gives its state a form that an app can start from zeros."""

import re

import torch

from packhouse_shared.formats import update_name
from packhouse_shared.interface import Feature, Method, Tensor
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.tensors import distinct_names, dtype_name
from packhouse_workers.repairs.boundary import Boundary


def name_features(method: Method, prefix: str = "") -> None:
    """Makes each name an identifier that no other feature or state has."""
    features = [port.feature for port in (*method.inputs, *method.outputs) if port.feature]
    named: list[Feature | Tensor] = [*features, *method.state]
    wanted = [prefix + re.sub(r"\W", "_", each.name, flags=re.ASCII) for each in named]
    updates = [update_name(name) for name in wanted[len(features) :]]
    for each, name in zip(named, distinct_names(wanted, updates), strict=True):
        each.name = name


def input_names(method: Method) -> list[str]:
    return [port.feature.name for port in method.inputs if port.feature]


def output_names(method: Method) -> list[str]:
    return [port.feature.name for port in method.outputs if port.feature]


def start_from_zeros(graph: Graph, method: Method, boundary: Boundary) -> None:
    """State that starts from something else is chosen by one more state, which the first call sets."""
    names = [each.name for each in method.state]
    if not_zero := {node: initial for node, initial in graph.state.items() if initial.any()}:
        started = graph.add_placeholder("started", [1], torch.int32)
        first = next(node for node in graph.fx.nodes if node.op != "placeholder")
        for node, initial in not_zero.items():
            users = list(node.users)
            chosen = graph.insert(first, _once_started, started, node, graph.add_constant(node.name, initial))
            for user in users:
                user.replace_input_with(node, chosen)
        update = graph.insert(graph.output, lambda flag: flag.clamp(1, 1), started)
        graph.outputs = [*graph.outputs[: len(graph.state)], update, *graph.results]
        graph.state[started] = torch.zeros(1, dtype=torch.int32)
        names.append("started")
    method.state = [
        Tensor(name=name, dtype=dtype_name(boundary.carrier(initial.dtype)), shape=list(value(node).shape))
        for name, (node, initial) in zip(names, graph.state.items(), strict=True)
    ]


def _once_started(started: torch.Tensor, state: torch.Tensor, initial: torch.Tensor) -> torch.Tensor:
    return torch.where(started.reshape([1] * state.dim()) > 0, state, initial)


def pass_state_through(graph: Graph, method: Method) -> tuple[list[str], list[str]]:
    """For a runtime that keeps nothing: the app feeds each state back. Gives all inputs and outputs."""
    graph.inputs += graph.state
    graph.outputs = [*graph.results, *graph.outputs[: len(graph.state)]]
    graph.state = {}
    states = [each.name for each in method.state]
    return [*input_names(method), *states], [*output_names(method), *map(update_name, states)]
