"""Measures the error that fp16 adds in each layer, when the layer's inputs are still exact."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.half import HalfInterpreter
from packhouse_workers.ir.nodes import computes, tensors_in, value
from packhouse_workers.ir.places import node_module
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.verify.compare import MASK_MAGNITUDE
from packhouse_workers.verify.runtime import call


def fp16_errors(
    graph: Graph, method: Method, sample: SavedSample, in_fp32: Collection[Node], clamps: bool
) -> dict[str, float]:
    """By module, of its least exact operator: the RMS error over the result's RMS, and 1 at most."""
    runtime, errors = HalfInterpreter(graph, method, clamps, runs_once=True), dict[str, float]()

    def watcher(node: Node, values: dict[Node, Any], result: Any) -> None:
        if node not in in_fp32 and _adds_error(node):
            pairs = zip(tensors_in(result), tensors_in(runtime.in_half(node, values)), strict=True)
            module = node_module(node)
            errors[module] = max(errors.get(module, 0), *(_error(*pair) for pair in pairs))

    runtime.in_fp32, runtime.watcher = set(graph.operations()), watcher
    # This only informs. What the graph can't run is for verification to report.
    with suppress(IndexError, RuntimeError):
        call(runtime, method, sample.inputs)
    return errors


def _adds_error(node: Node) -> bool:
    """A view's operand has been rounded already."""
    return (
        computes(node)
        and not node.target.is_view  # type: ignore[union-attr]
        and any(each.is_floating_point() for each in tensors_in(value(node)))
    )


def _error(exact: torch.Tensor, rounded: torch.Tensor) -> float:
    if not exact.is_floating_point() or not exact.numel():
        return 0.0
    if not (size := exact.norm()).isfinite():
        # Masks are clamped on purpose.
        kept = exact.abs() < MASK_MAGNITUDE
        exact, rounded = exact[kept].double(), rounded[kept].double()
        size = exact.norm()
    error = float(exact.dist(rounded))
    return error / float(size) if error < size else float(error != 0)
