"""Converts a capture to an ExecuTorch program."""

import dataclasses
import traceback
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from packhouse_shared.config import ExecuTorchTarget
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.errors import Cause, PackhouseError, RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_shared.operators import write_pte_operator_list
from packhouse_workers.compression.apply import compress_graphs, note_calibration, requested_schemes
from packhouse_workers.compression.auto import Graphs, convert_to_budget
from packhouse_workers.compression.balance import balance_activations
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.weights import find_weights
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.formats.executorch.compress import ExecuTorchStorage, write_weights
from packhouse_workers.formats.executorch.diagnose import mend
from packhouse_workers.formats.executorch.dialect import BOUNDARY, DIALECT
from packhouse_workers.formats.executorch.lowering import to_edge
from packhouse_workers.formats.protocol import OPERATOR_LIST, Conversion, Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.places import summary
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import prepare
from packhouse_workers.sandbox import progress


def convert(job: Conversion) -> Converted:
    target = job.target
    assert isinstance(target, ExecuTorchTarget)
    if target.compression == AUTO:
        return convert_to_budget(job, _search_subject(job, target), convert)
    if target.backend == "coreml":
        from packhouse_workers.formats.executorch import coreml_backend

        program, converted = coreml_backend.lower(job)
    else:
        program, converted = _for_cpu(job, target)
    with job.path.open("wb") as file:
        program.write_to_file(file)
    needs = write_pte_operator_list(job.path, job.path.with_name(OPERATOR_LIST))
    converted.operators, converted.backends = sorted(needs.operators), sorted(needs.backends)
    converted.details["backend"] = target.backend
    return converted


def _search_subject(job: Conversion, target: ExecuTorchTarget) -> Graphs:
    if target.backend == "coreml":
        from packhouse_workers.formats.coreml.convert import search_subject

        return search_subject(job)
    prepared = prepare(job.capture, DIALECT, BOUNDARY, Ledger(target.skip_repairs))
    return Graphs(job, prepared, ExecuTorchStorage(target.backend))


def _for_cpu(job: Conversion, target: ExecuTorchTarget) -> tuple[Any, Converted]:
    ledger = Ledger(target.skip_repairs)
    prepared = prepare(job.capture, DIALECT, BOUNDARY, ledger)
    for graph, method in prepared if job.diagnose else ():
        mend(Diagnosis(job, graph, method, DIALECT, BOUNDARY, ledger), _lower, target.backend)
    storage = ExecuTorchStorage(target.backend)
    converted = Converted()
    for graph, method in prepared if job.diagnose and ledger.allows("balance-activations") else ():
        _balance(job, graph, method, storage, ledger, converted)
    for (graph, _), weights in zip(prepared, compress_graphs(job, prepared, storage, converted), strict=True):
        converted.warnings += write_weights(graph, weights, storage)

    progress(message=f"lowering to {target.backend}")
    try:
        program = _lower(prepared, target.backend, {"version": job.config.version, **job.config.metadata})
    except (PackhouseError, MemoryError):
        raise
    except Exception as error:
        traceback.print_exc()
        if not job.diagnose:
            return _for_cpu(dataclasses.replace(job, diagnose=True), target)
        hint = "try `backend: portable`; --verbose shows the whole error"
        raise RefusedError("ExecuTorch can't lower this model", [Cause(summary(error), hint=hint)]) from None
    converted.repairs = ledger.repairs()
    return program, converted


def _balance(
    job: Conversion,
    graph: Graph,
    method: Method,
    storage: ExecuTorchStorage,
    ledger: Ledger,
    converted: Converted,
) -> None:
    schemes = requested_schemes(job.target, find_weights(graph))
    layers = [layer for weight, scheme in schemes.items() for layer in storage.integer_layers(weight, scheme)]
    if balance_activations(
        Calibration(graph, method, job.capture.samples(method, calibration_only=True)), layers, ledger
    ):
        note_calibration(job, method, converted)


def _lower(prepared: list[tuple[Graph, Method]], backend: str, metadata: dict[str, str]) -> Any:
    interface = Interface(methods=[method for _, method in prepared], metadata=metadata)
    graphs = {method.name: graph for graph, method in prepared}
    edge = to_edge(graphs, {INTERFACE_KEY: interface.model_dump_json()}, xnnpack=backend == "xnnpack")
    states = [node.name for graph, _ in prepared for node in graph.state]
    return edge.to_executorch(
        ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(states)] if states else [])
    )
