"""Takes a program to the Edge dialect without tracing it again.

ExecuTorch traces a graph in each pass, which is much of the time of a build. A graph that
holds none of what those passes mend needs only new names for its operators.
"""

from typing import Any

import torch
from executorch.exir import EdgeCompileConfig
from executorch.exir.passes.replace_aten_with_edge_pass import aten_to_edge, should_lower_to_edge
from executorch.exir.verification.verifier import EXIREdgeDialectVerifier
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import same_size, value

aten = torch.ops.aten
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


def store_numbers(graph: Graph) -> None:
    """A number that stands for a tensor becomes a constant."""
    for node in graph.operations():
        if node.target in _ARITHMETIC and isinstance(number := node.args[1], int | float):
            dtype = value(node).dtype
            if dtype in (torch.float32, torch.int64) and getattr(value(node.args[0]), "dtype", None) == dtype:
                node.update_arg(1, graph.add_constant(node.name, torch.tensor(number, dtype=dtype)))


def contiguous(tensor: Tensor) -> Tensor:
    """Of a fake tensor. ExecuTorch reads a layout from the strides, even those of axes of size 1."""
    is_plain = all(map(same_size, tensor.stride(), make_contiguous_strides_for(tensor.shape)))
    return tensor if is_plain else tensor.new_empty(tensor.shape)


def in_edge_dialect(program: ExportedProgram, config: EdgeCompileConfig, kept: list[Any]) -> ExportedProgram:
    for number, node in enumerate(program.graph.nodes, 1):
        if should_lower_to_edge(node.target):
            node.target = aten_to_edge(node.target)
        if node.op == "call_function":
            node.meta["val"] = pytree.tree_map_only(Tensor, contiguous, value(node))
            node.meta["debug_handle"] = number
    verifier = EXIREdgeDialectVerifier(edge_compile_config=config, class_only=True, preserve_ops=kept)
    return ExportedProgram(
        root=torch.nn.Module(),
        graph=program.graph,
        graph_signature=program.graph_signature,
        state_dict=program.state_dict,
        range_constraints=program.range_constraints,
        module_call_graph=program.module_call_graph,
        verifiers=[verifier],
    )
