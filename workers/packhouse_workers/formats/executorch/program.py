"""Makes one program of all the methods, and saves it with its operator list."""

from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass

from packhouse_shared.formats import OPERATOR_LIST
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_shared.operators import write_pte_operator_list
from packhouse_workers.formats.executorch import attention
from packhouse_workers.formats.executorch.decoding import suit_xnnpack
from packhouse_workers.formats.executorch.lowering import to_edge
from packhouse_workers.formats.executorch.shortcuts import shortcuts
from packhouse_workers.formats.executorch.tied import storing_once
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph


@shortcuts()
def lower(
    prepared: list[tuple[Graph, Method]], backend: str, metadata: dict[str, str], **constants: Any
) -> Any:
    """Each of `constants` becomes a method that gives it."""
    interface = Interface(methods=[method for _, method in prepared], metadata=metadata)
    graphs = {method.name: graph for graph, method in prepared}
    decoders = list(filter(attention.has_cache, graphs.values()))
    for graph in decoders:
        attention.use_kernels(graph)
    if decoders and backend == "xnnpack":
        for graph in graphs.values():
            suit_xnnpack(graph)
    constants[INTERFACE_KEY] = interface.model_dump_json()
    edge = to_edge(graphs, constants, xnnpack=backend == "xnnpack")
    initialized = {
        node.name
        for graph in graphs.values()
        for node in graph.state
        if not attention.is_read_only_where_written(graph, node)
    }
    config = ExecutorchBackendConfig(to_out_var_pass=attention.WithKernels(initialized))
    if decoders and len(graphs) > 1:
        # Or the encoder's whole output would be copied in for each token.
        config.memory_planning_pass = MemoryPlanningPass(alloc_graph_input=False)
    with storing_once():
        return edge.to_executorch(config)


def save(program: Any, backend: str, path: Path, converted: Converted) -> None:
    with path.open("wb") as file:
        program.write_to_file(file)
    needs = write_pte_operator_list(path, path.with_name(OPERATOR_LIST))
    converted.operators, converted.backends = sorted(needs.operators), sorted(needs.backends)
    converted.details["backend"] = backend
