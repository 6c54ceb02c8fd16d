"""Saves and loads an exported program, without the work that torch repeats for every node."""

import typing
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram


def save_program(program: ExportedProgram, path: Path) -> None:
    program.example_inputs = None  # They would be pickled.
    torch.export.save(program, path)


def load_program(path: Path) -> ExportedProgram:
    with _remembering_hints():
        return torch.export.load(path)


@contextmanager
def _remembering_hints() -> Iterator[None]:
    """The reader works out a class's annotations again for each object, which is half of its time."""
    stock, known = typing.get_type_hints, dict[type, Any]()

    def hints(subject: Any, *positional: Any, **named: Any) -> Any:
        if getattr(subject, "__module__", "") != "torch._export.serde.schema":
            return stock(subject, *positional, **named)
        if subject not in known:
            known[subject] = stock(subject, *positional, **named)
        return known[subject]

    typing.get_type_hints = hints  # type: ignore[assignment]
    try:
        yield
    finally:
        typing.get_type_hints = stock
