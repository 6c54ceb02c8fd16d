"""Makes a model of cases, and draws its inputs."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from packhouse_shared.interface import Range

Cases = Mapping[str, Callable[..., Any]]

# The flexible size: its range, then its value in each sample. The first is the one captured.
LENGTHS, _SIZES = Range(min=6, max=24), (12, 6, 24, 13)
# A case is a function whose parameters are named after these. `n` is the flexible size.
INPUTS: dict[str, Callable[[int], Tensor]] = {
    "x": lambda n: torch.randn(4, 6),
    "y": lambda n: torch.randn(4, 6),
    "v": lambda n: torch.randn(6),
    "one": lambda n: torch.randn(()),
    "pos": lambda n: torch.rand(4, 6) * 0.9 + 0.05,
    "seq": lambda n: torch.randn(2, 4, 6),
    "img": lambda n: torch.randn(2, 4, 6, 8),
    "vol": lambda n: torch.randn(1, 4, 4, 6, 6),
    "wave": lambda n: torch.randn(2, 96),
    "grid": lambda n: torch.rand(2, 3, 5, 2) * 2.6 - 1.3,
    "six": lambda n: torch.randn(2, 3, 2, 2, 3, 4),
    "z": lambda n: torch.randn(4, 6, dtype=torch.complex64),
    "f64": lambda n: torch.randn(4, 6, dtype=torch.float64),
    "f16": lambda n: torch.randn(4, 6).half(),
    "i": lambda n: torch.randint(-20, 20, (4, 6)),
    "j": lambda n: torch.randint(1, 7, (4, 6)) * (torch.randint(2, (4, 6)) * 2 - 1),
    "i32": lambda n: torch.randint(-20, 20, (4, 6), dtype=torch.int32),
    "u8": lambda n: torch.randint(256, (4, 6), dtype=torch.uint8),
    "ids": lambda n: torch.randint(4, (4, 6)),
    "rows": lambda n: torch.randperm(4)[:3],
    "at": lambda n: torch.randint(3, ()),
    "m": lambda n: torch.randperm(24).reshape(4, 6) < 11,
    "keep": lambda n: torch.randperm(4) < 2,
    "text": lambda n: torch.randn(2, n, 4),
    "sound": lambda n: torch.randn(2, 4, n),
    "strip": lambda n: torch.randn(1, 4, n, 8),
    "tokens": lambda n: torch.randint(4, (2, n)),
}


class Case(torch.nn.Module):
    """A function of the named inputs. Its keyword-only parameters are its layers."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        layers = function.__kwdefaults__ or {}
        self.layers = torch.nn.ModuleDict(layers)
        self.inputs = [name for name in inspect.signature(function).parameters if name not in layers]

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return [each.resolve_conj() for each in pytree.tree_leaves(self.function(*tensors))]


class SideBySide(torch.nn.Module):
    """Many cases as one model, as a lowering's cost is mostly fixed."""

    def __init__(self, cases: Cases) -> None:
        super().__init__()
        self._cases = {name: Case(function) for name, function in cases.items()}
        self.cases = torch.nn.ModuleDict(self._cases)
        self.inputs = list(dict.fromkeys(name for case in self._cases.values() for name in case.inputs))

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        given = dict(zip(self.inputs, tensors, strict=True))
        return {
            f"{name}_{number}": result
            for name, case in self._cases.items()
            for number, result in enumerate(case(*map(given.get, case.inputs)))
        }


def draw(name: str, number: int) -> Tensor:
    """An input of the sample with this number."""
    torch.manual_seed(zlib.crc32(name.encode(), number))
    return INPUTS[name](_SIZES[number % len(_SIZES)])
