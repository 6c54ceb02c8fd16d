"""Lowers repaired graphs to ExecuTorch's Edge dialect, and hands what it can to XNNPACK.

The stock route decomposes and retraces each graph some sixty times. A repaired graph is already made of
operators that have kernels, so the short route renames them and runs only the passes that have work to do.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge_transform_and_lower
from executorch.exir.program._program import _generate_edge_program
from torch.export import ExportedProgram
from torch.fx import Node

from packhouse_workers.formats.executorch import untraced
from packhouse_workers.formats.executorch.partitions import FewestCalls
from packhouse_workers.formats.executorch.shortcuts import needs_edge_passes, without_code
from packhouse_workers.ir.annotations import FOR_LOWERING
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.program import to_program

aten = torch.ops.aten

# XNNPACK runs these whole; the portable kernels need them decomposed.
_DELEGATED_ONLY = [aten.linear.default, aten.hardswish.default, aten.max_pool2d.default]
_COPYING = {
    aten.reshape.default: aten.view_copy.default,
    aten.permute.default: aten.permute_copy.default,
    aten.expand.default: aten.expand_copy.default,
    aten.slice.Tensor: aten.slice_copy.Tensor,
    aten.select.int: aten.select_copy.int,
    aten.unsqueeze.default: aten.unsqueeze_copy.default,
    aten.squeeze.dim: aten.squeeze_copy.dim,
    aten.squeeze.dims: aten.squeeze_copy.dims,
}


def to_edge(graphs: Mapping[str, Graph], constants: dict[str, Any], xnnpack: bool) -> EdgeProgramManager:
    if xnnpack:
        programs = {name: _renamed(graph) for name, graph in graphs.items()}
        with without_code():
            edge = EdgeProgramManager(programs, constants, _config()).to_backend(_partitioner())
        left = (node.target for name in graphs for node in edge.exported_program(name).graph.nodes)
        if not any(getattr(target, "_op", None) in _DELEGATED_ONLY for target in left):
            return edge
    return to_edge_transform_and_lower(
        {name: to_program(graph) for name, graph in graphs.items()},
        partitioner=[_partitioner()] if xnnpack else [],
        constant_methods=constants,
        compile_config=_config(),
    )


def keep_portable(node: Node) -> None:
    FOR_LOWERING.put(node, {"portable": True})


def allow_flexible(node: Node) -> None:
    """For a slice along a fixed axis. XNNPACK takes the others whole, but its partitioner doesn't know."""
    FOR_LOWERING.put(node, {"flexible": True} | FOR_LOWERING.of(node))


def _partitioner() -> Any:
    def unless_kept_out(check: Any, node: Node, program: ExportedProgram) -> bool:
        notes = FOR_LOWERING.of(node)
        return "portable" not in notes and ("flexible" in notes or check(node, program))

    partitioner = FewestCalls()
    for config in partitioner.target_partitioner_configs.values():
        config.check_constraints = partial(unless_kept_out, config.check_constraints)
    return partitioner


def _config() -> EdgeCompileConfig:
    # Every tensor is contiguous, and the dialect has checked each operator against the runtime's kernels.
    return EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)


def _renamed(graph: Graph) -> ExportedProgram:
    untraced.store_numbers(graph)
    program = to_program(graph)
    for node in program.graph.nodes:
        if node.target is aten.transpose.int and (order := list(range(value(node).dim()))):
            source, first, second = node.args
            order[first], order[second] = order[second], order[first]
            node.target, node.args = aten.permute.default, (source, order)
        if node.target is aten.linear.default and node.args[2:] == (None,):
            node.args = node.args[:2]  # XNNPACK takes any third argument for a bias.
        node.target = _COPYING.get(node.target, node.target)
    if not needs_edge_passes(program):
        return untraced.in_edge_dialect(program, _config(), _DELEGATED_ONLY)
    program.graph_module.recompile()
    result: ExportedProgram = _generate_edge_program(_config(), program, preserve_ops=_DELEGATED_ONLY)
    return result
