"""Turns an edited graph back into an ExportedProgram, without tracing it again."""

import copy

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.weights import widened


def to_program(graph: Graph) -> ExportedProgram:
    """The program has a copy of the nodes, and shares the weights."""
    graph.sweep()
    for node in graph.operations():
        # XNNPACK takes an absent bias that is spelled out for a tensor.
        if node.target is torch.ops.aten.linear.default and node.args[2:] == (None,):
            node.args = node.args[:2]
    stored = graph.constants | graph.state
    placeholders = [*stored, *graph.inputs]
    for node in reversed(placeholders):
        if (first := next(iter(graph.fx.nodes))) is not node:
            first.prepend(node)
    inputs = [
        InputSpec(InputKind.BUFFER, TensorArgument(node.name), node.name, persistent=True)
        if node in stored
        else InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None)
        for node in placeholders
    ]
    outputs = [
        OutputSpec(OutputKind.BUFFER_MUTATION, TensorArgument(update.name), state.name)
        for state, update in zip(graph.state, graph.outputs, strict=False)
    ]
    outputs += [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in graph.results]
    signature = ModuleCallSignature(
        inputs=[],
        outputs=[],
        in_spec=pytree.tree_structure(((0,) * len(graph.inputs), {})),
        out_spec=pytree.tree_structure((0,) * len(graph.results)),
    )
    return ExportedProgram(
        root=torch.nn.Module(),
        graph=copy.deepcopy(graph.fx),
        graph_signature=ExportGraphSignature(inputs, outputs),
        state_dict={node.name: widened(tensor) for node, tensor in stored.items()},
        range_constraints=graph.ranges,
        module_call_graph=[ModuleCallEntry("", signature)],
    )
