"""Captures a method as a functional ExportedProgram: by torch.export, or else by a checked trace."""

import dataclasses
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch.export import Dim, ExportedProgram

from packhouse_shared.errors import Cause, PackhouseError, RefusedError
from packhouse_shared.interface import Dimension, Range
from packhouse_workers.capture.bounds import output_bounds
from packhouse_workers.capture.buffers import restoring_buffers
from packhouse_workers.capture.checked_trace import DataEscapesError, check_nothing_escapes, trace
from packhouse_workers.capture.custom_operators import CustomOperatorError, InlinedOperators, foreign_nodes
from packhouse_workers.capture.experts import dense_experts
from packhouse_workers.capture.exporting import (
    TensorPositions,
    UnknownValues,
    flexible_recurrence,
    whole_solves,
)
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.functional import functional
from packhouse_workers.capture.packed import PackedSequences
from packhouse_workers.capture.quantized import QuantizedOperators, refuse_old_quantized_modules
from packhouse_workers.ir.places import Places, innermost_lines, node_cause
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec

Route = Literal["export", "trace"]
_PLAIN = "write this step with plain torch operators, or move it out of the model into the app"


def capture_program(
    flat: FlatMethod, inputs: list[InputSpec], example: Tensors, places: Places
) -> tuple[ExportedProgram, Route]:
    tensors = tuple(example.values())
    spans = [flexible_spans(spec.shape or []) for spec in inputs]
    failure: Exception | None = None
    refuse_old_quantized_modules(flat)
    if not any(isinstance(module, torch.jit.ScriptModule) for module in flat.modules()):
        try:
            with restoring_buffers(flat):
                program = export(flat, tensors, spans)
            if bounds := output_bounds(program):
                flat.pad_outputs(bounds)
                with restoring_buffers(flat):
                    program = export(flat, tensors, spans)
        except (PackhouseError, MemoryError):
            raise
        except CustomOperatorError as error:
            raise _refusal_of_operator(error, places) from None
        except Exception as error:
            traceback.print_exc()
            failure = error
        else:
            _check_spans(program, inputs, spans)
            return _placed(program, places), "export"

    try:
        with restoring_buffers(flat), _in_plain_operators():
            check_nothing_escapes(flat, tensors)
    except CustomOperatorError as error:
        raise _refusal_of_operator(error, places) from None
    except DataEscapesError as escape:
        causes = {_escape_cause(each, places): None for each in (escape, *escape.later)}
        placed = [cause for cause in causes if cause.source] or list(causes)
        raise RefusedError("the model can't be captured as a graph", placed) from None
    except (PackhouseError, MemoryError):
        raise
    except Exception as error:
        raise _refusal(failure or error, places) from None
    if any(spans):
        cause = Cause("TorchScript is captured by a trace, which would fix the sizes of the example")
        hint = "give the inputs fixed shapes, or remove the code that depends on their sizes"
        cause = places.cause(failure, hint=hint) if failure else dataclasses.replace(cause, hint=hint)
        raise RefusedError("the model can't be captured with flexible shapes", [cause])
    try:
        with restoring_buffers(flat), _in_plain_operators():
            traced = trace(flat, tensors)
        program = export(traced, tensors, spans)
    except (PackhouseError, MemoryError):
        raise
    except Exception as error:
        traceback.print_exc()
        raise _refusal(failure or error, places) from None
    return _placed(program, places), "trace"


def _placed(program: ExportedProgram, places: Places) -> ExportedProgram:
    for module in program.graph_module.modules():
        places.keep_model_frames(module.graph)
    if foreign_nodes(program.graph_module):
        # A check of its type may be all that keeps one.
        for node in program.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
        ):
            program.graph.erase_node(node)
        program.graph.eliminate_dead_code()
    if nodes := foreign_nodes(program.graph_module):
        causes = {
            node_cause(node, f"no runtime has the custom operator {node.target}", _PLAIN): 0 for node in nodes
        }
        raise RefusedError("the model can't be captured as a graph", list(causes))
    return program


def flexible_spans(shape: list[Dimension]) -> dict[int, Range]:
    return {
        axis: size if isinstance(size, Range) else Range(min=min(size), max=max(size))
        for axis, size in enumerate(shape)
        if isinstance(size, Range | list)
    }


def export(
    module: torch.nn.Module, tensors: tuple[torch.Tensor, ...], spans: list[dict[int, Range]]
) -> ExportedProgram:
    shapes = torch.export.ShapesCollection()
    tensors = tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)
    for tensor, axes in zip(tensors, spans, strict=True):
        shapes[tensor] = {axis: Dim.DYNAMIC(min=span.min, max=span.max) for axis, span in axes.items()}
    flexible: Any = shapes if any(spans) else None
    with flexible_recurrence() if any(spans) else nullcontext():
        with (
            _in_plain_operators(), PackedSequences(), TensorPositions(), UnknownValues(), whole_solves(),
            innermost_lines(),
        ):  # fmt: skip
            program = torch.export.export(module, tensors, dynamic_shapes=flexible)
        return functional(program)


@contextmanager
def _in_plain_operators() -> Iterator[None]:
    with dense_experts(), InlinedOperators(), QuantizedOperators():
        yield


def _refusal(error: Exception, places: Places) -> RefusedError:
    hint = "rewrite this step with plain torch operators; --verbose shows the whole error"
    return RefusedError("the model can't be captured as a graph", [places.cause(error, hint=hint)])


def _refusal_of_operator(error: CustomOperatorError, places: Places) -> RefusedError:
    cause = dataclasses.replace(places.cause(error, str(error), _PLAIN), operator=error.operator)
    return RefusedError("the model can't be captured as a graph", [cause])


def _check_spans(program: ExportedProgram, inputs: list[InputSpec], spans: list[dict[int, Range]]) -> None:
    """Export narrows a range without a word where the model's code branches on the size."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    causes = []
    for name, spec, axes in zip(program.graph_signature.user_inputs, inputs, spans, strict=True):
        for axis, span in axes.items():
            size: Any = nodes[name].meta["val"].shape[axis]
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            if bounds.lower > max(span.min, 2) or bounds.upper < span.max:
                causes.append(
                    Cause(
                        f"one graph covers axis {axis} of {spec.name!r} "
                        f"only from {bounds.lower} to {bounds.upper}, not {span}",
                        hint="narrow the range, or remove the code that branches on this size",
                    )
                )
    if causes:
        raise RefusedError("the model can't be captured with flexible shapes", causes)


def _escape_cause(escape: DataEscapesError, places: Places) -> Cause:
    cause = dataclasses.replace(places.cause(escape, str(escape), escape.hint), operator=escape.operator)
    # A TorchScript file remembers the lines that it was compiled from.
    lines = re.findall(r'File "([^"]+)", line (\d+)', str(escape.__cause__ or ""))
    if lines and not cause.source:
        return dataclasses.replace(cause, source=f"{lines[-1][0].rpartition('/')[2]}:{lines[-1][1]}")
    return cause
