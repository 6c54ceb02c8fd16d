"""Hands repaired graphs to PyTorch's ONNX exporter.

Its public route first traces the graph again to decompose it. A repaired graph holds only what it translates.
"""

from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch.fx import Node
from torch.onnx._internal.exporter import _core, _fx_passes
from torch.onnx.ops import symbolic
from torch.utils._pytree import tree_leaves

from packhouse_shared.interface import Method
from packhouse_workers.formats.onnx.dialect import REGISTRY, SQUEEZES
from packhouse_workers.formats.ports import pass_state_through
from packhouse_workers.formats.sizes import multiply_out_counts
from packhouse_workers.formats.tracing import insert_alike
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, same_size, value
from packhouse_workers.ir.program import to_program

aten = torch.ops.aten
_OPSET = 18


def translate(graph: Graph, method: Method) -> ir.Model:
    inputs, outputs = pass_state_through(graph, method)
    _transpose_weights(graph)
    for node in graph.operations():
        if node.target in SQUEEZES:
            _squeeze_only_ones(graph, node)
        elif node.target is aten.gelu.default and value(node).dtype == torch.float32:
            graph.substitute(node, insert_alike(graph, node, _gelu, *arguments(node)))
    multiply_out_counts(graph)
    program = to_program(graph)
    _fx_passes.insert_type_promotion_nodes(program.graph_module)
    model: ir.Model = _core._exported_program_to_onnx_program(program, registry=REGISTRY).model
    ir.passes.Sequential(
        passes.InlinePass(),
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.ClearMetadataAndDocStringPass(),
    )(model)
    model.opset_imports.setdefault("", _OPSET)  # Not there if nothing is computed.
    _name_values(model.graph, method.name, inputs, outputs)
    return model


def _transpose_weights(graph: Graph) -> None:
    """The runtime would too, but into a copy for each use of a weight."""
    transposed = {}
    for layer in graph.fx.find_nodes(op="call_function", target=aten.linear.default):
        x, weight, bias = arguments(layer)
        if value(weight).dim() != 2 or not value(weight).is_floating_point():
            continue
        if weight not in graph.constants or any(
            user.target is aten.embedding.default for user in weight.users
        ):
            graph.substitute(layer, insert_alike(graph, layer, _by_rows, x, weight, bias))
            continue
        if weight not in transposed:
            transposed[weight] = graph.add_constant(weight.name, graph.constants[weight].T)
        result = _placed(layer, aten.matmul.default, x, transposed[weight])
        graph.substitute(layer, result if bias is None else _placed(layer, aten.add.Tensor, result, bias))


def _by_rows(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Gemm takes a matrix as it is, so a layer can share its weight with a table, or dequantize it."""
    rows = x.reshape(-1, x.shape[-1])
    given = [rows, weight] if bias is None else [rows, weight, bias]
    y = symbolic("Gemm", given, {"transB": 1}, dtype=x.dtype, shape=[rows.shape[0], weight.shape[0]])
    return y.reshape(*x.shape[:-1], weight.shape[0])


def _gelu(x: torch.Tensor, approximate: str) -> torch.Tensor:
    """The exporter spells it out, in an order that the runtime doesn't recognise."""
    operator = "FastGelu" if approximate == "tanh" else "Gelu"
    return symbolic(f"com.microsoft::{operator}", [x], dtype=x.dtype, shape=x.shape, version=1)


def _placed(layer: Node, operator: Any, *given: Node) -> Node:
    """Tracing would decompose a matmul."""
    with layer.graph.inserting_before(layer):
        node: Node = layer.graph.call_function(operator, given)
    node.meta["val"] = value(layer)
    return node


def _squeeze_only_ones(graph: Graph, node: Node) -> None:
    """ONNX fails on an axis of another size, which PyTorch leaves."""
    x, axes = arguments(node)
    shape = value(x).shape
    ones = [axis % len(shape) for axis in tree_leaves(axes) if shape and same_size(shape[axis], 1)]
    if ones:
        node.target, node.args, node.kwargs = torch.ops.prims.squeeze.default, (x, ones), {}
    else:
        graph.substitute(node, x)


def _name_values(graph: ir.Graph, method: str, inputs: list[str], outputs: list[str]) -> None:
    """Features go by their names. Other names only take room, and must differ between methods."""
    copies = [ir.node("Identity", [each]) for each in graph.outputs]
    graph.extend(copies)
    for number, copy in enumerate(copies):
        given, made = graph.outputs[number], copy.outputs[0]
        made.type, made.shape = given.type, given.shape
        graph.outputs[number] = made
    inner = [*graph.initializers.values()]
    for number, node in enumerate(graph.all_nodes()):
        node.name = f"{method}:{number}"
        inner += node.outputs
    for number, each in enumerate(inner):
        each.name = f"{method}:{number}"
    for each, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        each.name = name
