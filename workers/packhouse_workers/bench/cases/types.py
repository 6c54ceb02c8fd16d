"""Integers, booleans, other floats and complex numbers."""

from typing import Any

import torch
from torch import Tensor, fft
from torch.nn import functional as F

from packhouse_workers.bench.cases.models import Cases

WINDOW = torch.hann_window(16)

TYPES: Cases = {
    "division": lambda i, j: (
        i // j,
        i % j,
        i.fmod(j),
        i.div(j, rounding_mode="trunc"),
        i / j,
        i // -3,
        i % 4,
    ),
    "integers": lambda i, j: (
        i * j - 2,
        i.abs(),
        -i,
        i.sign(),
        i**2,
        i**3,
        i.clamp(-3, 5),
        i.maximum(j),
        i.relu(),
    ),
    "integer_sums": lambda i, j: (i.sum(0), i.cumsum(1), i @ j.T, j.prod(0), i.amax(1), i.topk(2).values),
    "promotion": lambda i, i32, x, m: (
        i + 0.5,
        i * x,
        i32 + i,
        m * x,
        m + 1,
        i > 0.5,
        i == x,
        i.sqrt().isnan(),
    ),
    "of_integers": lambda ids: (ids.sigmoid(), ids.exp(), ids.sin(), 2**ids, ids.float().mean(), ids.floor()),
    "bitwise": lambda i, j: (
        i & j,
        i | j,
        i ^ j,
        ~i,
        i & 7,
        i | 5,
        i << 2,
        i >> 1,
        1 << j.abs(),
        i >> j.abs(),
    ),
    "logic": lambda m, x: (m & (x > 0), m | ~m[0], m ^ True, m == (x > 0), x.logical_and(m), m + m, m * m),
    "choices": lambda m, i, x: (
        torch.where(m, 1, 0),
        torch.where(m, i, x),
        torch.where(m, m, ~m),
        m.where(m, False),
    ),
    "casts": lambda x, m, i: ((x * 9).long(), x.relu().bool(), m.float(), i.double(), (x * 9).to(torch.int8)),
    "bytes": lambda u8: (
        u8 / 255,
        u8 + 200,
        u8 * u8,
        5 - u8,
        ~u8,
        u8 >> 4,
        u8 & 15,
        u8.sum(),
        u8.to(torch.int8),
    ),
    "to_bytes": lambda pos, i: ((pos * 255).round().byte(), i.byte(), (i * 5000).short()),
    "padding": lambda i, m: (F.pad(i, (1, 2), value=-1), F.pad(m, (1, 0)), torch.stack([i, m]), i.roll(1, 1)),
    "float64": lambda f64, x: (
        f64 @ f64.T,
        f64.softmax(1),
        f64 + x,
        F.layer_norm(f64, (6,)),
        F.gelu(f64),
        f64.std(),
    ),
    "double_layers": lambda img: F.avg_pool2d(F.conv2d(img.double(), img.double()[..., :2, :2]), 2),
    "float16": lambda f16, x: (f16 * 2, f16 @ f16.T, f16.softmax(1), f16 + x, x.half().float(), f16.sum(1)),
    "bfloat": lambda x: (x.round().bfloat16() * 2).float(),
    "scalars": lambda one, at: (
        one * 2,
        one.softmax(0),
        at + 1,
        one > 0,
        torch.stack([one, one]),
        one.view(1, 1),
    ),
}
COMPLEX: Cases = {
    "arithmetic": lambda z, x: (
        z * z,
        z / z.flip(0),
        z + x,
        2j * z - 1,
        z.conj() * x,
        x / z,
        -z,
        1 - z,
        z**2,
    ),
    "parts": lambda z: (
        z.abs(),
        z.angle(),
        z.real,
        z.imag,
        z.sgn(),
        z.exp(),
        z.log(),
        z.sqrt(),
        z.abs() ** 2,
    ),
    "trigonometry": lambda z: (z.sin(), z.cos(), z.tanh(), z.square(), z**-1),
    "made": lambda x, y: (
        torch.polar(x, y),
        torch.complex(x, y),
        (1j * x).exp(),
        x.to(torch.complex64),
        x + 1j * y,
    ),
    "products": lambda z: (z @ z.mH, torch.einsum("ij,kj->ik", z, z), z[0] @ z[1], F.linear(z, z, z[:, 0])),
    "moved": lambda z, rows, m: (
        z[rows],
        z.sum(0),
        z.mean(),
        z.chunk(2),
        F.pad(z, (1, 1)),
        z.masked_fill(m, 0),
    ),
    "filled": lambda z, m: (
        torch.ones_like(z) + z,
        torch.where(m, z, 1j),
        z.norm(dim=1),
        z == z.flip(0),
        z.tril(),
    ),
    "spectral_layer": lambda img, z: _spectral(img, z),
    "fft": lambda z, x: (fft.fft(z), fft.ifft(z, 8, 0, "ortho"), fft.fft(x, 5), fft.fftshift(fft.fft2(z))),
    "rfft": lambda x, z: (
        fft.rfft(x, 7),
        fft.irfft(z),
        fft.irfft(z, 9, 0, "forward"),
        fft.hfft(z),
        fft.ihfft(x),
    ),
    "fftn": lambda img: (
        fft.irfft2(fft.rfft2(img) * 2),
        fft.fftn(img, dim=(1, 3)).real,
        fft.rfftn(img).abs(),
    ),
    "long": lambda wave: fft.irfft(fft.rfft(wave, 2048) * fft.rfftfreq(2048)),
    "stft": lambda wave: torch.stft(wave[0], 20, 5, 16, WINDOW, normalized=True, return_complex=True),
    "stft_options": lambda wave: torch.stft(
        wave, 16, center=False, onesided=False, return_complex=True
    ).abs(),
    "istft": lambda wave: torch.istft(
        torch.stft(wave, 16, 4, 16, WINDOW, return_complex=True) * 1j, 16, 4, 16, WINDOW
    ),
}


def _spectral(img: Tensor, z: Tensor) -> Any:
    spectrum = fft.rfft2(img)
    kept = torch.zeros(2, 4, 6, 5, dtype=torch.cfloat)
    kept[:, :, :2, :3] = torch.einsum("bixy,io->boxy", spectrum[:, :, :2, :3], z[:, :4])
    return fft.irfft2(kept, s=(6, 8))


GROUPS = {"types": TYPES, "complex": COMPLEX}
