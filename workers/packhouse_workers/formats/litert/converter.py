"""Hands repaired graphs to LiteRT's converter, at the step after its own export."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from packhouse_workers.formats.litert.environment import activate
from packhouse_workers.formats.litert.spelling import respell
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value
from packhouse_workers.ir.program import to_program

activate()
os.environ["LITERT_TORCH_SHOW_PROGRESS"] = "n"

from jax._src.interpreters import mlir  # noqa: E402
from litert_torch import fx_infra  # noqa: E402
from litert_torch._convert import core, litert_converter, signature  # noqa: E402
from litert_torch.backend import lowerings  # noqa: E402

_threaded_context = mlir.make_ir_context


def _unthreaded_context() -> Any:
    """Diagnosis converts in a fork, which would wait for ever on the threads of JAX's shared pool."""
    context = _threaded_context()
    context.enable_multithreading(False)
    return context


mlir.make_ir_context = _unthreaded_context
warnings.filterwarnings("ignore", r"os\.fork\(\) was called")


def has_lowering(operator: Any) -> bool:
    return lowerings.lookup(operator) is not None or (
        torch.Tag.core in operator.tags and operator in fx_infra.decomp._pre_lower_decomp
    )


def to_flatbuffer(graphs: Mapping[str, Graph]) -> bytes:
    """Its signatures have inputs args_0, args_1 and so on, and outputs output_0, output_1 and so on."""
    programs, signatures = [], []
    for name, graph in graphs.items():
        respell(graph)
        example = tuple(torch.empty(value(node).shape, dtype=value(node).dtype) for node in graph.inputs)
        program = to_program(graph)
        program.example_inputs = (example, {})
        program = fx_infra.safe_run_decompositions(
            program, fx_infra.decomp.pre_convert_decomp(), can_skip=False
        )
        programs.append(core._run_convert_passes(program))
        signatures.append(signature.Signature(name, None, example, {}))
    return bytes(litert_converter.exported_programs_to_flatbuffer(programs, signatures).to_bytes())
