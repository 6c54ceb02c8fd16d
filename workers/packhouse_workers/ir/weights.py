"""A capture's weights: one safetensors file for all methods, mapped and never read whole."""

import json
import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch.utils import _pytree as pytree

from packhouse_shared.errors import RefusedError

_TYPE_NAMES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16",
    torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8",
    torch.uint64: "U64", torch.uint32: "U32", torch.uint16: "U16", torch.uint8: "U8", torch.bool: "BOOL",
    torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2",
}  # fmt: skip
_TYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}
_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
# Large tensors are narrowed this many numbers at a time.
_PIECE = 2**22
_CACHED = 2**18
# A model with more numbers than this keeps its weights narrow, and widens each on every use.
MOST_WIDENED_AT_ONCE = 250_000_000


class WeightWriter:
    """Holds on to the tensors until `save`. One that several methods or layers share is stored once."""

    def __init__(self) -> None:
        self._tensors: dict[object, tuple[str, torch.Tensor]] = {}

    def add(self, name: str, tensor: Any) -> str:
        """Gives its key in the file."""
        if (
            type(tensor) not in (torch.Tensor, torch.nn.Parameter)
            or tensor.layout != torch.strided
            or tensor.is_quantized
        ):
            raise RefusedError(
                f"the weight {name} is not a plain tensor; make it one before returning the model"
            )
        identity = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj())
        return self._tensors.setdefault(identity, (str(len(self._tensors)), tensor.detach()))[0]

    def save(self, path: Path) -> None:
        # safetensors' own writer would hold a narrow copy of every tensor at once.
        real = {
            key: torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
            for key, x in self._tensors.values()
        }
        types = {key: _narrowest(tensor) for key, tensor in real.items()}
        # The widest first, which keeps each aligned without gaps.
        order, header, end = sorted(real, key=lambda key: -types[key].itemsize), {}, 0
        for key in order:
            start, end = end, end + real[key].numel() * types[key].itemsize
            header[key] = {
                "dtype": _TYPE_NAMES[types[key]],
                "shape": real[key].shape,
                "data_offsets": [start, end],
            }
        text = json.dumps(header).encode()
        text += b" " * (-(len(text) + _LENGTH.size) % _ALIGNMENT)
        with path.open("wb") as file:
            file.write(_LENGTH.pack(len(text)) + text)
            for key in order:
                for piece in real[key].resolve_neg().contiguous().view(-1).split(_PIECE):
                    file.write(
                        piece.to(types[key]).as_strided(piece.shape, [1]).view(torch.uint8).numpy().data
                    )


def _narrowest(tensor: torch.Tensor) -> torch.dtype:
    """The checkpoint's type, for a matrix that was widened to fp32 as it was loaded."""
    if tensor.dtype == torch.float32 and tensor.dim() > 1:
        flat = tensor.reshape(-1)
        pieces = (flat[:_ALIGNMENT], *flat.split(_PIECE))
        for narrow in (torch.bfloat16, torch.float16):
            if all(torch.equal(piece.to(narrow).float(), piece) for piece in pieces):
                return narrow
    return tensor.dtype


class MappedWeights:
    """What is written to a tensor stays in this process, and in the tensors of this one mapping."""

    def __init__(self, path: Path, allows_narrow: bool = False) -> None:
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._start = _LENGTH.size + _LENGTH.unpack_from(self._memory)[0]
        self._header = json.loads(self._memory[_LENGTH.size : self._start])
        numbers = sum(math.prod(each["shape"]) for each in self._header.values())
        self._stays_narrow = allows_narrow and numbers > MOST_WIDENED_AT_ONCE
        self._given: dict[str, torch.Tensor] = {}

    def get(self, key: str, dtype: torch.dtype) -> torch.Tensor:
        if key not in self._given:
            self._given[key] = self._as(self._stored(**self._header[key]), dtype)
        return self._given[key]

    def _stored(self, dtype: str, shape: list[int], data_offsets: list[int]) -> torch.Tensor:
        if not (count := math.prod(shape)):
            return torch.empty(shape, dtype=_TYPES[dtype])
        offset = self._start + data_offsets[0]
        # Unlike a view of the whole file, this has a storage of its own size, which writers copy whole.
        return torch.frombuffer(self._memory, dtype=_TYPES[dtype], count=count, offset=offset).view(shape)

    def _as(self, stored: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if dtype.is_complex:
            return torch.view_as_complex(stored.to(dtype.to_real()))
        return Narrow(stored) if self._stays_narrow and stored.dtype != dtype else stored.to(dtype)


class Narrow(torch.Tensor):
    """An fp32 weight that is held in 16 bits. Whatever uses it gets a copy in fp32."""

    stored: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, stored: torch.Tensor) -> Self:
        weight = torch.Tensor._make_wrapper_subclass(cls, stored.shape, dtype=torch.float32)
        weight.stored = stored
        return weight

    def numpy(self, *, force: bool = False) -> Any:
        return widened(self).numpy()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.detach.default:
            return cls(args[0].stored)
        if func is torch.ops.aten.embedding.default:
            return func(args[0].stored, *args[1:], **(kwargs or {})).float()
        if func is torch.ops.aten.aminmax.default:
            return tuple(end.float() for end in func(args[0].stored, *args[1:], **(kwargs or {})))
        args, kwargs = pytree.tree_map_only(cls, widened, (args, kwargs or {}))
        return func(*args, **kwargs)


def widened(weight: torch.Tensor) -> torch.Tensor:
    """For code that reads a tensor's memory, and not through torch's operators."""
    return weight.stored.float() if isinstance(weight, Narrow) else weight


def in_rows(weight: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """A few rows at a time, in fp32, so that the work on them stays in the processor's cache."""
    source = weight.stored if isinstance(weight, Narrow) else weight
    step = max(_CACHED // source[0].numel(), 1)
    for start in range(0, len(source), step):
        yield slice(start, start + step), source[start : start + step].float()
