"""Operators along an axis of flexible size."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

import torch
from torch import nn
from torch.nn import functional as F

from packhouse_workers.bench.cases.indexing import S, assigned
from packhouse_workers.bench.cases.layers import attend
from packhouse_workers.bench.cases.models import Cases

TABLE = torch.linspace(0, 1, 32 * 4).view(32, 4)
WINDOW = torch.hann_window(8)

FLEXIBLE: Cases = {
    "positions": lambda text: (text + TABLE[: text.shape[1]], text * torch.arange(text.shape[1])[:, None]),
    "sizes": lambda text: (
        text / text.shape[1],
        text * text.shape[1] ** -0.5,
        text.new_ones(text.shape[1] + 1),
    ),
    "slices": lambda text: (
        text[:, -1],
        text[:, 1:] - text[:, :-1],
        text[:, ::2],
        text[:, -3:],
        text.flip(1),
    ),
    "causal": lambda text: (attend(text, text, text, is_causal=True), (text @ text.mT).tril().softmax(-1)),
    "statistics": lambda text: (
        text.mean(1),
        text.var(1),
        text.max(1),
        text.cumsum(1),
        text.topk(3, 1),
        text.norm(),
    ),
    "sort": lambda text: text.sort(1),
    "running": lambda text: (text.cumprod(1), text.logcumsumexp(1), text.cummax(1).values),
    "roll": lambda text: (
        text.roll(2, 1),
        text.repeat(1, 2, 1),
        text.repeat_interleave(2, 1),
        text.flatten(1),
    ),
    "write": lambda text: (
        assigned(text, (S(None), 0), 1),
        assigned(text, (S(None), S(2, None)), 0),
        assigned(text, (..., S(0, 4, 2)), 0),
    ),
    "write_strided": lambda text: assigned(text, (S(None), S(0, None, 2)), 0),
    "tokens": lambda tokens, x: (
        F.embedding(tokens, x),
        x[tokens],
        F.one_hot(tokens, 4),
        (tokens != 0).cumsum(1),
    ),
    "last_token": lambda text: text[torch.arange(2), text[..., 0].argmax(1)],
    "convolution": lambda sound, *, a=nn.Conv1d(4, 4, 3, 2, 1), b=nn.ConvTranspose1d(4, 2, 4, 2, 1): b(
        a(sound)
    ),
    "norms": lambda sound: (F.group_norm(sound, 2), F.instance_norm(sound)),
    "pad": lambda sound: (F.pad(sound, (2, 1), "reflect"), F.pad(sound, (0, 30 - sound.shape[-1]))),
    "pool": lambda strip: (
        F.max_pool2d(strip, 2),
        F.avg_pool2d(strip, 3, 2, 1),
        F.adaptive_avg_pool2d(strip, 1),
    ),
    "adaptive": lambda strip: (F.adaptive_avg_pool2d(strip, (4, 2)), F.adaptive_max_pool2d(strip, 1)),
    "resize": lambda strip: (
        F.interpolate(strip, scale_factor=2),
        F.interpolate(strip, scale_factor=2, mode="bilinear"),
    ),
    "resize_to": lambda strip: [F.interpolate(strip, (7, 5), mode=mode) for mode in ("bilinear", "nearest")],
    "stretch": lambda sound: (
        F.interpolate(sound, scale_factor=2),
        F.interpolate(sound, scale_factor=2, mode="linear"),
    ),
    "frames": lambda sound: sound.unfold(2, 3, 1),
    "shuffle": lambda strip: F.pixel_shuffle(strip, 2),
    "stft": lambda sound: torch.stft(sound[0], 8, 2, window=WINDOW, return_complex=True).abs(),
    "lstm": lambda text, *, a=nn.LSTM(4, 3, batch_first=True): a(text),
    "gru": lambda text, *, a=nn.GRU(4, 3, batch_first=True, bidirectional=True): a(text),
    "fft": lambda text: torch.fft.rfft(text).abs(),
}
GROUPS = {"flexible": FLEXIBLE}
