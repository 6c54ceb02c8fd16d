"""Lists a graph's operator calls with their shapes, types and counts."""

from collections import Counter
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from packhouse_shared.bench.arguments import (
    Arguments,
    Constant,
    TensorSpec,
    format_arguments,
    parse_arguments,
)
from packhouse_shared.bench.cases import dtype_name
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import OperatorCalls


def _example(number: Any) -> Any:
    """A size that may vary is logged as the example input has it."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise InputError("it depends on the data")
    return number.node.hint


def _logged(value: Any) -> Any:
    if isinstance(value, torch.fx.Node):
        return _logged(value.meta.get("val"))
    if isinstance(value, torch.Tensor):
        shape, stride = (
            tuple(int(_example(each)) for each in sizes) for sizes in (value.shape, value.stride())
        )
        plain = torch.empty_strided(shape, stride, device="meta").is_contiguous()
        return TensorSpec(shape, dtype_name(str(value.dtype)), None if plain else stride)
    if isinstance(value, list | tuple):
        return list(map(_logged, value))
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return Constant(str(value).removeprefix("torch."))
    # Not the tracing machine's device, but whichever one the case is timed on.
    return "default" if isinstance(value, torch.device) else _example(value)


def operator_calls(graph: torch.fx.Graph) -> list[OperatorCalls]:
    """As an operator log has them. A call that no log can hold, as its sizes depend on data, is left out."""
    calls: Counter[tuple[str, str]] = Counter()
    for node in graph.nodes:
        results = tree_leaves(node.meta.get("val"))
        if isinstance(node.target, torch._ops.OpOverload) and any(map(torch.is_tensor, results)):
            with suppress(InputError):
                named = {name: _logged(value) for name, value in node.kwargs.items()}
                text = format_arguments(Arguments(tuple(map(_logged, node.args)), named))
                parse_arguments(text)
                calls[str(node.target), text] += 1
    return [
        OperatorCalls(operator=name, args=args, count=count) for (name, args), count in sorted(calls.items())
    ]
