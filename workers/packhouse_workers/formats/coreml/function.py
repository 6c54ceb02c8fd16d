"""Builds one MIL function from a graph that holds only operators with a lowering."""

import operator
import traceback
from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Var, get_new_symbol, types
from torch.fx import Node

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_workers.diagnosis.counters import running_sums
from packhouse_workers.formats.coreml.ops import DIALECT, LOWERINGS
from packhouse_workers.formats.coreml.site import Scope, Site
from packhouse_workers.formats.coreml.state import State
from packhouse_workers.ir.annotations import IN_FP32
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, overloads, signature, tensors_in, value
from packhouse_workers.ir.places import node_cause, summary
from packhouse_workers.repairs.legalize import legalize

aten = torch.ops.aten
_MAY_OVERFLOW = overloads(aten.add, aten.sub, aten.mul, aten.neg, aten.pow, aten.bitwise_not, aten._to_copy)
_ATTEMPTS = 3
_FEATURE_KINDS = {"float32": "fp32", "float16": "fp16", "int32": "int32"}
_TYPES = {"fp16": types.fp16, "fp32": types.fp32, "int32": types.int32, "bool": types.bool}


def build_function(scope: Scope, method: Method, state_names: list[str], opset: Any) -> Function:
    """An operator that MIL turns down, as an older opset may, is rewritten and the function built again."""
    graph = scope.graph
    for _ in range(_ATTEMPTS):
        function, rejected = _build(scope, method, state_names, opset)
        if not rejected:
            return function
        graph.faults |= {signature(node): reason for node, reason in rejected.items()}
        for node in scope.in_fp32:
            IN_FP32.put(node, True)
        if causes := legalize(graph, DIALECT, scope.ledger):
            break
        in_fp32 = {node for node in graph.operations() if IN_FP32.of(node)}
        scope = Scope(graph, scope.ledger, in_fp32, scope.compressed, scope.is_one_of_several)
    hint = "raise min_os, fix the inputs' shapes, or write this step with simpler operators"
    causes = causes or [node_cause(node, f"{node.target} {why}", hint) for node, why in rejected.items()]
    raise RefusedError("Core ML can't run this model", causes)


def _build(
    scope: Scope, method: Method, state_names: list[str], opset: Any
) -> tuple[Function, dict[Node, str]]:
    graph = scope.graph
    inputs = [port.feature for port in method.inputs if port.feature]
    symbols: dict[Any, Any] = {}

    def shape_of(tensor: torch.Tensor) -> list[Any]:
        return [
            size if isinstance(size, int) else symbols.setdefault(size.node.expr, get_new_symbol())
            for size in tensor.shape
        ]

    placeholders = {
        feature.name: mb.placeholder(shape_of(value(node)), dtype=_TYPES[_FEATURE_KINDS[feature.dtype]])
        for feature, node in zip(inputs, graph.inputs, strict=True)
    }
    wide = {
        node for node, steps in running_sums(graph).items() if any(each in scope.in_fp32 for each in steps)
    }
    states = {
        name: State(initial, node in wide)
        for name, (node, initial) in zip(state_names, graph.state.items(), strict=True)
    }
    placeholders |= {name: state.placeholder for name, state in states.items()}

    with Function(placeholders, opset_version=opset) as function:
        scope.values |= {
            node: function.inputs[each.name] for each, node in zip(inputs, graph.inputs, strict=True)
        }
        for node, (name, state) in zip(graph.state, states.items(), strict=True):
            scope.values[node] = state.read(function.inputs[name])
        rejected = {}
        for node in _needed(graph):
            try:
                scope.values[node] = _lower(Site(scope, node), shape_of)
            except MemoryError:
                raise
            except Exception as error:
                traceback.print_exc()
                rejected[node] = (
                    f"is rejected: {error if isinstance(error, RefusedError) else summary(error)}"
                )
                # A stand-in lets the rest of the graph show its problems too.
                scope.values[node] = _stand_in(Site(scope, node), shape_of)
        if rejected:
            return function, rejected
        end = Site(scope, graph.output)
        for (name, state), update in zip(states.items(), graph.outputs, strict=False):
            state.write(function.inputs[name], end(update, state.kind))
        function.set_outputs(
            [
                mb.identity(x=end(node, _FEATURE_KINDS[port.feature.dtype]), name=port.feature.name)
                for node, port in zip(graph.results, method.outputs, strict=True)
                if port.feature
            ]
        )
    return function, {}


def _needed(graph: Graph) -> list[Node]:
    """Sizes are computed from the inputs' shapes, so a tensor is never needed for its size alone."""
    needed = {graph.output}
    for node in reversed(graph.operations()):
        if tensors_in(node) and not needed.isdisjoint(node.users):
            needed.add(node)
    return [node for node in graph.operations() if node in needed]


def _lower(at: Site, shape_of: Any) -> Any:
    node = at.node
    if node.target is operator.getitem:
        source, index = arguments(node)
        return at.scope.values[source][index]
    result = LOWERINGS[node.target].emit(at, *arguments(node))
    for variable, tensor in zip(
        [result] if isinstance(result, Var) else result, tensors_in(node), strict=False
    ):
        _check_shape(variable, shape_of(tensor))
    return _wrapped(result, value(node).dtype) if node.target in _MAY_OVERFLOW else result


def _wrapped(variable: Var, dtype: torch.dtype) -> Var:
    """Narrow integers are held as int32, which doesn't wrap around where they do."""
    if dtype not in (torch.uint8, torch.int8, torch.int16):
        return variable
    limits = torch.iinfo(dtype)
    turns = mb.floor_div(x=mb.sub(x=variable, y=limits.min), y=2**limits.bits)
    return mb.sub(x=variable, y=mb.mul(x=turns, y=2**limits.bits))


def _check_shape(variable: Var, shape: list[Any]) -> None:
    pairs = list(zip(variable.shape, shape, strict=False))
    known = [(found, size) for found, size in pairs if isinstance(size, int)]
    if variable.rank != len(shape) or any(
        not types.symbolic.is_symbolic(found) and found != size for found, size in known
    ):
        raise RefusedError(f"Core ML gives the shape {list(variable.shape)} here, and PyTorch {shape}")
    # MIL forgets fixed sizes once a shape is computed at run time, and layers need their channels.
    if any(types.symbolic.is_symbolic(found) for found, _ in known):
        variable._sym_type = types.tensor(
            variable.dtype, [size if isinstance(size, int) else found for found, size in pairs]
        )


def _stand_in(at: Site, shape_of: Any) -> Any:
    variables = []
    for tensor in tensors_in(at.node):
        variable = mb.fill(shape=[1] * max(tensor.dim(), 1), value=at(0, at.kind(tensor.dtype)))
        variable._sym_type, variable._sym_val = types.tensor(variable.dtype, shape_of(tensor)), None
        variables.append(variable)
    return variables[0] if isinstance(value(at.node), torch.Tensor) else variables
