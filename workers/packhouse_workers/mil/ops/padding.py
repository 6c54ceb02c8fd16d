"""The padding schemes that convolutions and pools share."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

Pads = list[tuple[int, int]]


def pairs(flat: Sequence[int]) -> Pads:
    return list(zip(flat[::2], flat[1::2], strict=True))


def window_pads(
    pad_type: str, pad: list[int] | None, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> Pads:
    """Before and after each spatial axis. A span is a kernel's size with its dilation."""
    pad_type = pad_type.lower()
    if pad_type == "custom" and pad:
        return pairs(pad)
    if pad_type in ("valid", "custom"):
        return [(0, 0)] * len(sizes)
    if pad_type not in ("same", "same_lower"):
        raise ValueError(f"{pad_type!r} is not a kind of padding")
    totals = [
        max(0, (-(-size // stride) - 1) * stride + span - size)
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    ]
    return [(n // 2, n - n // 2) if pad_type == "same" else (n - n // 2, n // 2) for n in totals]


def padded(x: Tensor, pads: Pads, value: float = 0.0) -> Tensor:
    """Pads the last axes. A negative amount crops."""
    flat = [amount for pair in reversed(pads) for amount in pair]
    return functional.pad(x, flat, value=value) if any(flat) else x
