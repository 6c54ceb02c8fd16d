"""The forms that a compressed weight takes. Scales and palettes already hold what their stored type can."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch


def in_blocks(tensor: torch.Tensor, counts: Sequence[int]) -> torch.Tensor:
    """Splits each axis in two: which block, and where in it."""
    return tensor.reshape(
        [n for size, count in zip(tensor.shape, counts, strict=True) for n in (count, size // count)]
    )


def per_block(values: torch.Tensor) -> torch.Tensor:
    """One value a block, shaped to broadcast against `in_blocks`."""
    return values.reshape([n for count in values.shape for n in (count, 1)])


def integer_limits(bits: int) -> tuple[int, int]:
    return (-8, 7) if bits == 4 else (-127, 127)


@dataclass(frozen=True)
class Floats:
    data: torch.Tensor

    @property
    def size_bytes(self) -> int:
        return self.data.nbytes

    def expanded(self) -> torch.Tensor:
        return self.data.float()


@dataclass(frozen=True)
class Integers:
    """Symmetric. `scale` has the rank of `data`, and on each axis as many entries as there are blocks."""

    data: torch.Tensor
    scale: torch.Tensor
    bits: int
    axis: int

    @property
    def limits(self) -> tuple[int, int]:
        return integer_limits(self.bits)

    @property
    def is_per_channel(self) -> bool:
        return self.scale.numel() == self.data.shape[self.axis]

    @property
    def size_bytes(self) -> int:
        return math.ceil(self.data.numel() * self.bits / 8) + self.scale.nbytes

    def expanded(self) -> torch.Tensor:
        return (in_blocks(self.data, self.scale.shape) * per_block(self.scale.float())).reshape(
            self.data.shape
        )


@dataclass(frozen=True)
class Palette:
    """`tables` has a row for each group of channels along `axis`. `scale` then multiplies each channel."""

    data: torch.Tensor
    tables: torch.Tensor
    bits: int
    axis: int
    scale: torch.Tensor | None = None

    @property
    def size_bytes(self) -> int:
        scale_bytes = 0 if self.scale is None else self.scale.nbytes
        return math.ceil(self.data.numel() * self.bits / 8) + self.tables.nbytes + scale_bytes

    def expanded(self) -> torch.Tensor:
        indices = self.data.movedim(self.axis, 0)
        found = self.tables.float().gather(1, indices.reshape(len(self.tables), -1).long())
        weight = found.reshape(indices.shape).movedim(0, self.axis).contiguous()
        return weight if self.scale is None else weight.mul_(self.scale.float())


@dataclass(frozen=True)
class Sparse:
    """Only the places of `dense` where `mask` is set are stored."""

    mask: torch.Tensor
    dense: Floats | Integers | Palette

    @property
    def kept(self) -> torch.Tensor:
        return self.dense.data[self.mask]

    @property
    def size_bytes(self) -> int:
        bits = 8 * self.dense.data.element_size() if isinstance(self.dense, Floats) else self.dense.bits
        dropped = self.mask.numel() - int(self.mask.sum())
        return self.dense.size_bytes - dropped * bits // 8 + math.ceil(self.mask.numel() / 8)

    def expanded(self) -> torch.Tensor:
        return self.dense.expanded() * self.mask


Stored = Floats | Integers | Palette | Sparse
