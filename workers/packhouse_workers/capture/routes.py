"""Captures a method as a functional ExportedProgram: by torch.export, or else by a checked trace."""

import dataclasses
import re
import traceback
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch.export import Dim, ExportedProgram

from packhouse_shared.errors import Cause, PackhouseError, RefusedError
from packhouse_shared.interface import Dimension, Range
from packhouse_workers.capture.buffers import restoring_buffers
from packhouse_workers.capture.checked_trace import DataEscapesError, check_nothing_escapes, trace
from packhouse_workers.capture.exporting import TensorPositions, flexible_recurrence
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.functional import functional
from packhouse_workers.ir.places import Places, innermost_lines
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec

Route = Literal["export", "trace"]


def capture_program(
    flat: FlatMethod, inputs: list[InputSpec], example: Tensors, places: Places
) -> tuple[ExportedProgram, Route]:
    tensors = tuple(example.values())
    spans = [flexible_spans(spec.shape or []) for spec in inputs]
    failure: Exception | None = None
    if not any(isinstance(module, torch.jit.ScriptModule) for module in flat.modules()):
        try:
            with restoring_buffers(flat):
                program = export(flat, tensors, spans)
        except (PackhouseError, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            failure = error
        else:
            _check_spans(program, inputs, spans)
            places.keep_model_frames(program.graph)
            return program, "export"

    try:
        with restoring_buffers(flat):
            check_nothing_escapes(flat, tensors)
    except DataEscapesError as escape:
        causes = {_escape_cause(each, places): None for each in (escape, *escape.later)}
        placed = [cause for cause in causes if cause.source] or list(causes)
        raise RefusedError("the model can't be captured as a graph", placed) from None
    if any(spans):
        cause = Cause("TorchScript is captured by a trace, which would fix the sizes of the example")
        hint = "give the inputs fixed shapes, or remove the code that depends on their sizes"
        cause = places.cause(failure, hint=hint) if failure else dataclasses.replace(cause, hint=hint)
        raise RefusedError("the model can't be captured with flexible shapes", [cause])
    try:
        with restoring_buffers(flat):
            traced = trace(flat, tensors)
        program = export(traced, tensors, spans)
    except (PackhouseError, MemoryError):
        raise
    except Exception as error:
        traceback.print_exc()
        hint = "rewrite this step with plain torch operators; --verbose shows the whole error"
        raise RefusedError(
            "the model can't be captured as a graph", [places.cause(failure or error, hint=hint)]
        ) from None
    places.keep_model_frames(program.graph)
    return program, "trace"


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
    tensors = tuple(tensor.clone() for tensor in tensors)
    for tensor, axes in zip(tensors, spans, strict=True):
        shapes[tensor] = {axis: Dim.DYNAMIC(min=span.min, max=span.max) for axis, span in axes.items()}
    flexible: Any = shapes if any(spans) else None
    with flexible_recurrence() if any(spans) else nullcontext():
        with TensorPositions(), innermost_lines():
            program = torch.export.export(module, tensors, dynamic_shapes=flexible)
        return functional(program)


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
