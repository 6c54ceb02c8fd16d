"""Lets torch.export through code that would make it fix a position or a length at the example's."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.export import _patches
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

aten = torch.ops.aten


@contextmanager
def flexible_recurrence() -> Iterator[None]:
    """Gives LSTM and GRU their shapes without a loop in Python over the steps."""
    with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
        yield


@contextmanager
def whole_solves() -> Iterator[None]:
    """For export, transformers' linear attention spells a triangular solve in a thousand operators."""

    def is_exporting() -> bool:
        return "solve_triangular" not in sys._getframe(1).f_code.co_names and torch.compiler.is_exporting()

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("transformers.models.") and "is_torchdynamo_exporting" in vars(module):
                stack.enter_context(mock.patch.object(module, "is_torchdynamo_exporting", is_exporting))
        yield


class UnknownValues(TorchFunctionMode):
    """Stands in where Python would need a value that export doesn't have, and no result depends on it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__format__:  # For a message, in a log or a check.
            return "<tensor>"
        if func in (Tensor.split, torch.split, Tensor.split_with_sizes) and len(args) > 1:
            x, sizes, *rest = args
            if isinstance(sizes, list | tuple) and has_free_unbacked_symbols(sizes):
                # With the last size as what is left, the joined pieces have a known length again.
                left = x.shape[rest[0] if rest else (kwargs or {}).get("dim", 0)] - sum(sizes[:-1])
                torch._check(left >= 0)
                args = (x, [*sizes[:-1], left], *rest)
        return func(*args, **(kwargs or {}))


class TensorPositions(TorchFunctionMode):
    """In `x[:, at] = y` and `x[:, at : at + 4] = y`, Python would read the position out of its tensor."""

    def __init__(self) -> None:
        super().__init__()
        # For a position plus a number: those two.
        self._sums = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__setitem__:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            places = [self._places(part) for part in parts]
            found = [each for each in places if each is not None]
            is_plain = all(
                _is_basic(part) or own is not None for part, own in zip(parts, places, strict=True)
            )
            if found and is_plain and (len(found) == 1 or not any(each.dim() for each in found)):
                view, indices = _split(args[0], parts, places)
                update = args[2] if isinstance(args[2], Tensor) else torch.full((), args[2], dtype=view.dtype)
                aten.index_put_(view, indices, update.to(view.dtype))
                return None
        result = func(*args, **(kwargs or {}))
        if (
            func in (Tensor.add, Tensor.__add__)
            and not kwargs
            and _is_position(args[0])
            and type(args[1]) is int
        ):
            self._sums[result] = args
        return result

    def _places(self, part: Any) -> Tensor | None:
        if _is_position(part):
            return part  # type: ignore[no-any-return]
        if not isinstance(part, slice):
            return None
        start, length = part.start, None
        if isinstance(part.stop, Tensor) and part.stop in self._sums and self._sums[part.stop][0] is start:
            length = self._sums[part.stop][1]
        elif all(isinstance(each, torch.SymInt) for each in (start, part.stop)) and has_free_unbacked_symbols(
            start
        ):
            span = (part.stop - start).node.expr
            start, length = torch.full((), start), int(span) if span.is_Integer else None
        return None if length is None or length < 1 else start + torch.arange(0, length, part.step or 1)


def _is_position(part: Any) -> bool:
    return isinstance(part, Tensor) and not part.dim() and part.dtype in (torch.int32, torch.int64)


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) in (int, slice, torch.SymInt)


def _split(x: Tensor, parts: tuple[Any, ...], places: list[Tensor | None]) -> tuple[Tensor, list[Any]]:
    """The view that the plain parts give, and the index for each of its axes."""
    pairs = list(zip(parts, places, strict=True))
    view = x[tuple(part if own is None else slice(None) for part, own in pairs)]
    kept = [(part, own) for part, own in pairs if not isinstance(part, int | torch.SymInt)]
    indices: list[Any] = []
    for part, own in kept:
        indices += [None] * (view.dim() - len(kept) + 1) if part is ... else [own]
    return view, indices
