"""Lists a graph's operator calls with their shapes, types and counts."""

from collections import Counter
from typing import Any

import torch

from packhouse_shared.manifest import OperatorCalls


def describe(value: Any) -> str:
    if isinstance(value, torch.fx.Node):
        return describe(value.meta.get("val"))
    if isinstance(value, torch.Tensor):
        sizes = ", ".join(map(describe, value.shape))
        return f"{str(value.dtype).removeprefix('torch.')}[{sizes}]"
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return "?"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    return repr(value)


def describe_arguments(node: torch.fx.Node) -> str:
    return ", ".join(
        [*map(describe, node.args), *(f"{key}={describe(each)}" for key, each in node.kwargs.items())]
    )


def operator_calls(graph: torch.fx.Graph) -> list[OperatorCalls]:
    calls = Counter(
        (node.target.name(), describe_arguments(node))
        for node in graph.nodes
        if isinstance(node.target, torch._ops.OpOverload) and node.meta.get("val") is not None
    )
    return [
        OperatorCalls(operator=name, args=args, count=count) for (name, args), count in sorted(calls.items())
    ]
