"""Fourier transforms as products with constant real bases."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.repairs.rewrites import Unsuited, require_static

aten = torch.ops.aten
# A longer transform is split in two, as its basis grows with the square of the length.
_LONGEST_DIRECT = 1024
_LONGEST_PRIME = 8192


class Pair(NamedTuple):
    real: Tensor
    imag: Tensor


def _basis(rows: int, columns: int, length: int) -> Pair:
    """exp(-2πi · row · column / length), exactly zero where it should be: angles depend on the sign."""
    turns = torch.outer(torch.arange(rows), torch.arange(columns)) % length
    angle = turns.double() * (2 * math.pi / length)
    return Pair(angle.cos(), torch.where(2 * turns % length == 0, 0, -angle.sin()))


def _scale(length: int, normalization: int) -> float:
    return float(length ** -(normalization / 2))


def _times(z: Pair, basis: Pair, product: Callable[[Tensor, Tensor], Tensor]) -> Pair:
    cos, sin = (part.to(z.real.dtype) for part in basis)
    return Pair(product(z.real, cos) - product(z.imag, sin), product(z.real, sin) + product(z.imag, cos))


def _apply(z: Pair, function: Callable[[Tensor], Tensor]) -> Pair:
    return Pair(function(z.real), function(z.imag))


def _transform(z: Pair, scale: float) -> Pair:
    """Forward, along the last axis."""
    length = z.real.shape[-1]
    require_static(length)
    inner = max(size for size in range(1, math.isqrt(length) + 1) if length % size == 0)
    if length <= _LONGEST_DIRECT or inner == 1:
        if length > _LONGEST_PRIME:
            raise Unsuited
        return _times(z, _apply(_basis(length, length, length), lambda part: part * scale), functional.linear)
    outer, shape = length // inner, z.real.shape
    z = _transform(_apply(z, lambda part: part.reshape(-1, outer, inner).transpose(1, 2)), scale**0.5)
    z = _times(z, _basis(inner, outer, length), torch.mul)
    z = _transform(_apply(z, lambda part: part.transpose(1, 2)), scale**0.5)
    return _apply(z, lambda part: part.transpose(1, 2).reshape(shape))


def _complex_to_complex(z: Pair, axes: Sequence[int], normalization: int, forward: bool) -> Pair:
    # Swapping the parts turns the forward transform into the inverse.
    z = z if forward else Pair(z.imag, z.real)
    for axis in axes:
        moved = Pair(z.real.transpose(axis, -1), z.imag.transpose(axis, -1))
        moved = _transform(moved, _scale(moved.real.shape[-1], normalization))
        z = Pair(moved.real.transpose(axis, -1), moved.imag.transpose(axis, -1))
    return z if forward else Pair(z.imag, z.real)


def _real_to_complex(x: Tensor, axes: Sequence[int], normalization: int, onesided: bool) -> Pair:
    x = x.transpose(axes[-1], -1)
    length = x.shape[-1]
    require_static(length)
    bins, scale = length // 2 + 1 if onesided else length, _scale(length, normalization)
    if length > _LONGEST_DIRECT:
        z = _apply(_transform(Pair(x, torch.zeros_like(x)), scale), lambda part: part[..., :bins])
    else:
        z = _apply(
            _basis(bins, length, length), lambda part: functional.linear(x, (part * scale).to(x.dtype))
        )
    return _complex_to_complex(
        _apply(z, lambda part: part.transpose(axes[-1], -1)), axes[:-1], normalization, True
    )


def _mirror_weights(bins: int, length: int) -> Tensor:
    """Each bin of a one-sided spectrum stands for its mirror image too, but for the first and the middle."""
    return torch.where(2 * torch.arange(bins) % length == 0, 1.0, 2.0).double()


def _complex_to_real(z: Pair, axes: Sequence[int], normalization: int, length: int) -> Tensor:
    require_static(length)
    z = _complex_to_complex(z, axes[:-1], normalization, False)
    z = _apply(z, lambda part: part.transpose(axes[-1], -1)[..., : length // 2 + 1])
    bins, dtype = z.real.shape[-1], z.real.dtype
    weights, scale = _mirror_weights(bins, length), _scale(length, normalization)
    if length > _LONGEST_DIRECT:
        full = _apply(z, lambda part: functional.pad(part * weights.to(dtype), (0, length - bins)))
        return _transform(Pair(full.imag, full.real), scale).imag.transpose(axes[-1], -1)
    cos, sin = _apply(_basis(length, bins, length), lambda part: (part * weights * scale).to(dtype))
    return (functional.linear(z.real, cos) + functional.linear(z.imag, sin)).transpose(axes[-1], -1)


def _window(window: Tensor | None, length: int | None, size: int) -> Tensor:
    window = torch.ones(length or size) if window is None else window
    before = (size - len(window)) // 2
    return functional.pad(window.double(), (before, size - len(window) - before))


def _stft(
    x: Tensor, size: int, hop: int | None, window_length: int | None, window: Tensor | None, normalized: bool,
    onesided: bool | None, as_complex: bool | None, align_to_window: bool | None,
) -> Pair | Tensor:  # fmt: skip
    if isinstance(x, Pair) or isinstance(window, Pair) or align_to_window:
        raise Unsuited
    bins = size if onesided is False else size // 2 + 1
    kernel = (
        torch.cat(list(_basis(bins, size, size)))
        * _window(window, window_length, size)
        * _scale(size, normalized)
    )
    frames = functional.conv1d(
        x.reshape(-1, 1, x.shape[-1]), kernel.to(x.dtype)[:, None], stride=hop or size // 4
    )
    frames = frames if x.dim() == 2 else frames[0]
    z = Pair(frames[..., :bins, :], frames[..., bins:, :])
    return z if as_complex else torch.stack(list(z), -1)


def _istft(
    z: Pair, size: int, hop: int | None, window_length: int | None, window: Tensor | None, center: bool,
    normalized: bool, onesided: bool | None, length: int | None, as_complex: bool,
) -> Tensor:  # fmt: skip
    if as_complex or isinstance(window, Pair):
        raise Unsuited
    bins, hop, dtype = size // 2 + 1, hop or size // 4, z.real.dtype
    taper = _window(window, window_length, size)
    # The 1/size of the inverse is split in two, so that neither the basis nor the sums leave fp16's range.
    weights = _mirror_weights(bins, size)[:, None] * taper * size**-0.5
    kernel = torch.cat([part * weights for part in _basis(bins, size, size)])
    spectrum = torch.cat([part[..., :bins, :] for part in z], -2)
    spectrum = spectrum if spectrum.dim() == 3 else spectrum[None]
    wave = functional.conv_transpose1d(spectrum, kernel.to(dtype)[:, None], stride=hop)[:, 0]
    overlap = (taper.square() * (1 if normalized else size**0.5)).to(dtype)[None, None]
    envelope = functional.conv_transpose1d(
        torch.ones(1, 1, spectrum.shape[-1], dtype=dtype), overlap, stride=hop
    )[:, 0]
    start = size // 2 if center else 0
    end = start + length if length is not None else wave.shape[-1] - start
    wave = wave[:, start:end] / envelope[:, start:end]
    if length is not None:
        wave = functional.pad(wave, (0, length - wave.shape[-1]))
    return wave if z.real.dim() == 3 else wave[0]


RULES: dict[Any, Callable[..., Any]] = {
    aten._fft_c2c.default: _complex_to_complex,
    aten._fft_r2c.default: _real_to_complex,
    aten._fft_c2r.default: _complex_to_real,
    aten.stft.default: _stft,
    aten.istft.default: _istft,
}
