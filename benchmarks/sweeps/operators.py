"""PyTorch's own database of operators, each on one of its own samples."""

import random
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from benchmarks.sweeps.running import LeftOutError, python_source

SIMPLEST = "add"
MAY_REFUSE = ("special.", "linalg.")
_ENTRIES = {each.full_name: each for each in op_db}
_TYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
_DRAWS = 4


class Call(torch.nn.Module):
    def __init__(self, function: Any, arguments: Any) -> None:
        super().__init__()
        self._function, (self._leaves, self._structure) = function, pytree.tree_flatten(arguments)
        self._leaves = [... if torch.is_tensor(each) else [each] for each in self._leaves]

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if each is ... else each[0] for each in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return self._function(*args, **kwargs)


def names() -> list[str]:
    return sorted(_ENTRIES)


def _samples(name: str, seed: int) -> list[Any]:
    entry = _ENTRIES[name]
    dtype = next((each for each in _TYPES if each in entry.supported_dtypes("cpu")), None)
    if dtype is None:
        raise LeftOutError("it doesn't run on the CPU")
    torch.manual_seed(seed)
    found = islice(entry.sample_inputs_func(entry, "cpu", dtype, False), 40)
    return [((each.input, *each.args), each.kwargs) for each in found]


def _tensors(sample: Any) -> tuple[torch.Tensor, ...]:
    return tuple(each for each in pytree.tree_leaves(sample) if torch.is_tensor(each))


@cache
def _chosen(name: str) -> tuple[int, Any]:
    usable = [
        (number, each)
        for number, each in enumerate(_samples(name, 0))
        if (tensors := _tensors(each))
        and all(x.layout == torch.strided and x.numel() and not x.isnan().any() for x in tensors)
    ]
    if not usable:
        raise LeftOutError("no sample has dense tensors with elements")
    return random.Random(name).choice([each for each in usable if _tensors(each[1])[0].numel() > 1] or usable)


@cache
def make(name: str) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    sample = _chosen(name)[1]
    module, tensors = Call(_ENTRIES[name].op, sample), tuple(x.contiguous() for x in _tensors(sample))
    try:
        graph = torch.export.export(module, tuple(x.clone() for x in tensors)).graph
        given = pytree.tree_leaves(module(*map(torch.clone, tensors)))
    except Exception:
        raise LeftOutError("it doesn't run or export") from None
    results = pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
    if any(torch.is_tensor(x) and has_free_unbacked_symbols(x.shape) for x in results):
        raise LeftOutError("its shapes aren't fixed")
    if any(torch.is_tensor(x) and x.layout != torch.strided for x in results):
        raise LeftOutError("it is sparse")
    if not any(torch.is_tensor(x) and x.isfinite().any() for x in given):
        raise LeftOutError("it gives no finite number")
    if "empty" in name or "resize" in name or _is_random(module, tensors):
        raise LeftOutError("it is random, or gives uninitialised memory")
    return module, tensors


def _is_random(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> bool:
    """The database's wrappers seed the generator and put it back, so the operators are watched."""
    seen = []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            before = torch.get_rng_state()
            result = func(*args, **(kwargs or {}))
            seen.append(not torch.equal(before, torch.get_rng_state()))
            return result

    with Watch():  # type: ignore[no-untyped-call]
        module(*map(torch.clone, tensors))
    return any(seen)


def prepare(name: str, folder: Path) -> dict[str, Any]:
    """The samples are the same entry drawn again, as noise would be out of many operators' domains."""
    (module, first), number = make(name), _chosen(name)[0]
    draws = [first] * _DRAWS
    for seed in range(1, _DRAWS):
        try:
            tensors = _tensors(_samples(name, seed)[number])
            module(*map(torch.clone, tensors))
        except (RuntimeError, IndexError, ValueError, StopIteration):
            continue
        if [x.shape for x in tensors] == [x.shape for x in first] and not any(
            x.isnan().any() for x in tensors
        ):
            draws[seed] = tensors
    np.savez(
        folder / "samples.npz", *(torch.stack(each).numpy(force=True) for each in zip(*draws, strict=True))
    )
    return {"source": python_source(folder, __name__, name), "samples": "samples.npz"}
