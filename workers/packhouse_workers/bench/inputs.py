"""Builds a case's arguments on a device, and makes the call repeatable."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from packhouse_shared.bench.arguments import Arguments, Constant, TensorSpec, map_leaves
from packhouse_workers.bench.operators import bind, written_arguments
from packhouse_workers.bench.values import fill, make_valid, storage_of

# These take from their tensor only its type, or its shape.
_READS_NO_DATA = (
    "new_",
    "empty",
    "zeros_like",
    "ones_like",
    "full_like",
    "rand",
    "fill",
    "zero_",
    "bernoulli_",
)
# These read only as much of their first tensor as they give.
_LOOKUPS = {"embedding", "index", "_unsafe_index", "index_select", "gather", "take"}
_LOSS_LOOKUPS = {"nll_loss_forward", "nll_loss_backward"}

_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]


def tensors_of(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def distinct_bytes(tensor: torch.Tensor) -> int:
    """An axis with a stride of 0 is stored once."""
    if tensor.is_sparse:
        return distinct_bytes(tensor._indices()) + distinct_bytes(tensor._values())
    count = tensor.element_size()
    for size, step in zip(tensor.shape, tensor.stride(), strict=True):
        count *= size if step else min(size, 1)
    return count


def _build(device: torch.device, operator: str, argument: str, value: Any) -> Any:
    if isinstance(value, TensorSpec):
        storage = torch.empty(value.extent, dtype=getattr(torch, value.dtype), device=device)
        if device.type != "meta":
            fill(storage, operator, argument)
        return (
            storage.view(value.shape)
            if value.stride is None
            else storage.as_strided(value.shape, value.stride)
        )
    if isinstance(value, Constant):
        return getattr(torch, value.name)
    if argument == "device" and isinstance(value, str):
        # The log's accelerator stands for the device under test. A copy to the host stays one.
        return torch.device("cpu") if "cpu" in value and device.type != "meta" else device
    return value


class Call:
    """An operator with its arguments built."""

    def __init__(self, operator: OpOverload, arguments: Arguments, device: torch.device) -> None:
        self.operator = operator
        self.name = operator.overloadpacket.__name__
        specs = bind(operator, arguments)
        if any(each.name == "device" for each in operator._schema.arguments) and "self" not in specs:
            specs["device"] = "default"
        self._given = {
            name: map_leaves(partial(_build, device, self.name, name), spec) for name, spec in specs.items()
        }
        if device.type != "meta":
            make_valid(self.name, self._given)
        self.positional = list(self._given.values())[: len(arguments.positional)]
        self.named = dict(list(self._given.items())[len(arguments.positional) :])
        self._written = tensors_of([self._given.get(name) for name in written_arguments(operator)])

    def bound(self, function: Callable[..., Any] | None = None) -> Callable[[], Any]:
        return partial(function or self.operator, *self.positional, **self.named)

    def restorer(self) -> Callable[[], None] | None:
        """Undoes an in-place call. Repeated, one would add axes, or drive values to slow subnormals."""
        if torch.Tag.inplace_view in self.operator.tags:
            layouts = [(each, each.shape, each.stride()) for each in self._written]
            steps = [partial(each.as_strided_, shape, stride) for each, shape, stride in layouts]
        else:
            steps = [partial(whole.copy_, whole.clone()) for whole in map(storage_of, self._written)]

        def restore() -> None:
            for step in steps:
                step()

        return restore if steps else None

    def new_tensors(self, result: Any) -> list[torch.Tensor]:
        inputs = tensors_of(self._given)
        return [each for each in tensors_of(result) if not any(_is_alias_of(each, old) for old in inputs)]

    def spare_bytes(self) -> int:
        """What `restorer` keeps."""
        return sum(each.untyped_storage().nbytes() for each in self._written)

    def moved_bytes(self, result: Any) -> int:
        """The least that the call must move: each input and output once, and nothing for a view."""
        written = [] if torch.Tag.inplace_view in self.operator.tags else self._written
        given = sum(
            distinct_bytes(each) for each in (*self.new_tensors(result), *written) if not each.is_sparse
        )
        if not given or "empty" in self.name:
            return 0
        read = [distinct_bytes(each) for each in tensors_of(self._given)]
        if read and (self.name.startswith(_READS_NO_DATA) or self.name == "copy_"):
            read[0] = 0
        elif self.name in _LOOKUPS:
            read[0] = min(read[0], given)
        elif self.name in _LOSS_LOOKUPS:
            read.remove(distinct_bytes(self._given["self"]))
        return given + sum(read)
