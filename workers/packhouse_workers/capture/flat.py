"""One method as a module that takes tensors in order and gives the leaves of its result."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from packhouse_shared.config import Image
from packhouse_shared.errors import InputError, RefusedError
from packhouse_workers.capture.inputs import SettledMethod
from packhouse_workers.ir.tensors import distinct_names
from packhouse_workers.sources.arguments import path_words


@dataclasses.dataclass(frozen=True)
class Bound:
    """An axis of an output whose size depends on the data."""

    output: int
    axis: int
    size: int
    # The same for axes that always have one size.
    key: str


class FlatMethod(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, method: SettledMethod) -> None:
        super().__init__()
        self.model = model
        self._method = method
        self._names: list[str] = []
        self._bounds: list[Bound] = []
        self._counted: list[Bound] = []

    @property
    def output_names(self) -> list[str]:
        """Known once the method has run."""
        wanted = self._method.output_names
        if wanted and len(wanted) != len(self._names) and not self._chooses():
            raise InputError(
                f"outputs: the model gives {len(self._names)} outputs: {', '.join(self._names)}; "
                "choose among these, or give a new name for each"
            )
        names = wanted or self._names
        counts = [
            f"{names[each.output]}_count" if len(self._counted) > 1 else "count" for each in self._counted
        ]
        return distinct_names([*names, *counts])

    def pad_outputs(self, bounds: list[Bound]) -> None:
        """From now on they are filled up with zeros, and followed by their true sizes."""
        self._bounds = bounds
        self._counted = [each for each in bounds if each is next(x for x in bounds if x.key == each.key)]

    def _chooses(self) -> bool:
        wanted = self._method.output_names
        return bool(wanted) and set(wanted) <= set(self._names)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = {
            argument: _scaled(tensor, spec.image) if spec.image else tensor
            for argument, spec, tensor in zip(
                self._method.arguments, self._method.inputs, tensors, strict=True
            )
        }
        leaves = list(_leaves(self._method.source.call(arguments), []))
        if not leaves:
            raise RefusedError(f"{self._method.source.name} returns no tensor")
        if not self._names:
            self._names.extend(distinct_names(_name(path) for path, _ in leaves))
        if self._chooses():
            leaves = [leaves[self._names.index(name)] for name in self._method.output_names]
        outputs = [leaf for _, leaf in leaves]
        counts = [torch.full((), outputs[each.output].shape[each.axis]) for each in self._counted]
        for each in self._bounds:
            x = outputs[each.output]
            amounts = [0, 0] * (x.dim() - 1 - each.axis) + [0, each.size - x.shape[each.axis]]
            outputs[each.output] = torch.constant_pad_nd(x, amounts)
        return (*outputs, *counts)


def _scaled(pixels: torch.Tensor, image: Image) -> torch.Tensor:
    return pixels * torch.tensor(image.gain).view(1, -1, 1, 1) + torch.tensor(image.offset).view(1, -1, 1, 1)


def _name(path: list[str]) -> str:
    return "_".join(path if path and not path[0].isdigit() else ["output", *path])


def _leaves(value: Any, path: list[str]) -> Iterator[tuple[list[str], torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, bool | int | float | torch.SymInt):
        yield path, torch.full((), value)  # type: ignore[arg-type]
    elif value is not None:
        for key, child in _children(value, path):
            yield from _leaves(child, [*path, str(key)])


def _children(value: Any, path: list[str]) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return list(zip(fields, value, strict=False) if fields else enumerate(value))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if not pytree.tree_is_leaf(value):
        return [("_".join(path_words(keys)), leaf) for keys, leaf in pytree.tree_flatten_with_path(value)[0]]
    raise RefusedError(
        f"the output {_name(path)!r} is a {type(value).__name__}, and a package gives only tensors; "
        "wrap the model in a module that leaves it out"
    )
