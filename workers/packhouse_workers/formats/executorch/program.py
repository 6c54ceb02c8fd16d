"""Makes one program of all the methods, and saves it with its operator list."""

from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from packhouse_shared.formats import OPERATOR_LIST
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_shared.operators import write_pte_operator_list
from packhouse_workers.formats.executorch.lowering import to_edge
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph


def lower(prepared: list[tuple[Graph, Method]], backend: str, metadata: dict[str, str]) -> Any:
    interface = Interface(methods=[method for _, method in prepared], metadata=metadata)
    graphs = {method.name: graph for graph, method in prepared}
    edge = to_edge(graphs, {INTERFACE_KEY: interface.model_dump_json()}, xnnpack=backend == "xnnpack")
    states = [node.name for graph, _ in prepared for node in graph.state]
    return edge.to_executorch(
        ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(states)] if states else [])
    )


def save(program: Any, backend: str, path: Path, converted: Converted) -> None:
    with path.open("wb") as file:
        program.write_to_file(file)
    needs = write_pte_operator_list(path, path.with_name(OPERATOR_LIST))
    converted.operators, converted.backends = sorted(needs.operators), sorted(needs.backends)
    converted.details["backend"] = backend
