"""Inserts the same steps at many layers, tracing them once for each set of shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value


def insert_alike(graph: Graph, before: Node, function: Callable[..., Any], *given: Any) -> Any:
    """As `Graph.insert`, for a function that depends on nothing but its arguments."""
    key = (function, str(map_aggregate(given, _kind)))
    return graph.splice(*graph.trace(function, given, key), before)[0]


def _kind(argument: Any) -> Any:
    found = value(argument)
    return f"{found.dtype}{list(found.shape)}" if isinstance(found, torch.Tensor) else found
