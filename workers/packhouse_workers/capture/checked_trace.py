"""A trace on real tensors that stops rather than freeze anything that came from the inputs."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._fuser import optimized_execution
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}
_MOST_ESCAPES = 1000
_SHAPE_ONLY = {
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_empty",
    "new_zeros",
    "new_ones",
    "new_full",
}


class DataEscapesError(Exception):
    """A value that depends on the inputs reaches Python."""

    def __init__(self, operator: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.operator = operator
        self.hint = hint
        self.frames = list(traceback.walk_stack(None))[::-1]
        # Those that the model comes to if it runs on.
        self.later: list[DataEscapesError] = []


class _Taint(TorchDispatchMode):
    """Follows which memory holds something computed from the inputs or state. Views share their base's."""

    def __init__(self, seeds: Sequence[torch.Tensor], runs_on: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Holding each storage keeps its address from being reused.
        self._storages: dict[int, torch.UntypedStorage] = {}
        self.escapes: list[DataEscapesError] = []
        self._runs_on = runs_on
        self._mark(seeds)

    def _mark(self, values: Any) -> None:
        for value in pytree.tree_leaves(values):
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                self._storages[value.untyped_storage()._cdata] = value.untyped_storage()

    def touches(self, values: Any) -> bool:
        tensors = (value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor))
        return any(t.layout != torch.strided or t.untyped_storage()._cdata in self._storages for t in tensors)

    def stop(self, operator: str, message: str, hint: str) -> None:
        if len(self.escapes) < _MOST_ESCAPES:
            self.escapes.append(DataEscapesError(operator, message, hint))
        if not self._runs_on:
            raise self.escapes[-1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tainted = func._opname not in _SHAPE_ONLY and self.touches((args, kwargs))
        if tainted and torch.Tag.data_dependent_output in func.tags:
            self.stop(
                str(func),
                "Python reads a value computed from the inputs, to branch, loop or index; "
                "a package would be right only for the example",
                "compute both branches and choose with torch.where, or loop a fixed number of times",
            )
        elif tainted and self._shapes_by_data(func, args):
            self.stop(
                str(func),
                "the shape of this result depends on the inputs' values",
                "keep the shape fixed and mask with torch.where, or use topk",
            )
        result = func(*args, **(kwargs or {}))
        if tainted:
            self._mark(result)
        return result

    def _shapes_by_data(self, func: Any, args: Any) -> bool:
        if func is torch.ops.aten.index.Tensor:
            return self.touches(
                [index for index in args[1] if index is not None and index.dtype == torch.bool]
            )
        return torch.Tag.dynamic_output_shape in func.tags


class _StaysInTorch(TorchFunctionMode):
    def __init__(self, taint: _Taint) -> None:
        super().__init__()
        self._taint = taint

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _LEAVES_TORCH and self._taint.touches(args):
            self._taint.stop(
                f"Tensor.{name}",
                "a tensor computed from the inputs leaves PyTorch, so what follows can't be captured",
                "write this step with torch operators",
            )
        if (
            func in (torch.tensor, torch.as_tensor)
            and isinstance(args[0], list | tuple)
            and self._taint.touches(args)
        ):
            self._taint.stop(
                "torch.tensor", "torch.tensor copies values computed from the inputs", "use torch.stack"
            )
        return func(*args, **(kwargs or {}))


@contextmanager
def stays_a_tensor(seeds: Sequence[torch.Tensor]) -> Iterator[Callable[[Any], bool]]:
    """Raises if a value from the seeds reaches Python. Gives a test of whether tensors come from them."""
    taint = _Taint(seeds)
    with optimized_execution(False), _StaysInTorch(taint), taint:
        yield taint.touches
    if taint.escapes:
        raise taint.escapes[0]


def check_nothing_escapes(module: torch.nn.Module, example: Sequence[torch.Tensor]) -> None:
    """Raises DataEscapesError from the line of the model at which a value escapes."""
    before = [(buffer, buffer._version) for buffer in module.buffers()]
    module(*(tensor.clone() for tensor in example))
    state = [buffer for buffer, version in before if buffer._version != version]
    try:
        _watch(module, example, state, runs_on=False)
    except DataEscapesError as first:
        with suppress(Exception):
            first.later = _watch(module, example, state, runs_on=True)[1:]
        raise


def _watch(
    module: torch.nn.Module, example: Sequence[torch.Tensor], state: list[torch.Tensor], runs_on: bool
) -> list[DataEscapesError]:
    inputs = [tensor.clone() for tensor in example]
    taint = _Taint([*inputs, *state], runs_on)
    try:
        with optimized_execution(False), _StaysInTorch(taint), taint:
            module(*inputs)
    except Exception as error:
        # The TorchScript interpreter replaces the exception, and a model may catch it.
        if not taint.escapes or error is taint.escapes[0]:
            raise
        raise taint.escapes[0] from error
    if taint.escapes and not runs_on:
        raise taint.escapes[0]
    return taint.escapes


def trace(module: torch.nn.Module, example: Sequence[torch.Tensor]) -> torch.fx.GraphModule:
    """Safe only once `check_nothing_escapes` has passed."""

    def call(*tensors: torch.Tensor) -> Any:
        return module(*tensors)

    tracer = make_fx(call, pre_dispatch=True, record_stack_traces=True, _error_on_data_dependent_ops=False)
    with optimized_execution(False):
        graph: torch.fx.GraphModule = tracer(*(tensor.clone() for tensor in example))
    # What Python read from constants has had its effect on the trace.
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph
