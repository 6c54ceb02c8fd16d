"""Records the operators that PyTorch dispatches while a saved package loads and runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._profiler import _ExperimentalConfig

from packhouse_shared.operators.names import OPERATOR
from packhouse_shared.operators.needs import Trace


def trace(work: Callable[[], object]) -> Trace:
    """The profiler sees calls at every depth, where a dispatch mode sees only the outermost.

    Kernels' dtype tags are recorded only by a special build of PyTorch, so all of them stay selected.
    """
    config = _ExperimentalConfig(capture_overload_names=True)
    with torch.autograd.profiler.profile(
        record_shapes=True, use_kineto=True, experimental_config=config
    ) as profile:
        work()
    operators: dict[str, set[str]] = {}
    for event in profile.kineto_results.events():
        name = ".".join(filter(None, (event.name(), event.overload_name())))
        if OPERATOR.fullmatch(name):
            operators.setdefault(_backend(event), set()).add(name)
    return Trace({backend: sorted(operators[backend]) for backend in sorted(operators)}, traced_on="worker")


def _backend(event: Any) -> str:
    """The profiler gives no dispatch keys, but inputs show them: a sparse one has sizes and no strides."""
    if any(dtype.startswith(("c10::qint", "c10::quint")) for dtype in event.dtypes()):
        return "QuantizedCPU"
    layouts = zip(event.structured_input_shapes(), event.structured_input_strides(), strict=False)
    return "SparseCPU" if any(sizes and not strides for sizes, strides in layouts) else "CPU"
