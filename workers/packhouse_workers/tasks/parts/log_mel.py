"""Whisper's front end, from a wave of any length up to its window."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.ir.tensors import Tensors

_DECADES = 8


class LogMel(torch.nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self._samples, self._hop, size = extractor.n_samples, extractor.hop_length, extractor.n_fft
        angles = torch.arange(size // 2 + 1).double().outer(torch.arange(size)) * 2 * math.pi / size
        waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(size, dtype=torch.float64)
        self.waves = waves.float()[:, None]
        self.filters = torch.from_numpy(extractor.mel_filters).float().T.repeat(1, 2)[..., None].contiguous()

    def forward(self, audio: Tensor) -> Tensors:
        margin = self.waves.shape[-1] // 2
        wave = torch.cat([audio, audio.new_zeros(self._samples)])[: self._samples]
        wave = functional.pad(wave.reshape(1, 1, -1), (margin, margin), "reflect")
        power = functional.conv1d(wave[..., : -self._hop], self.waves, stride=self._hop).square()
        logs = functional.conv1d(power, self.filters).clamp(min=1e-10).log() / math.log(10)
        return {"features": torch.maximum(logs, logs.amax((1, 2), keepdim=True) - _DECADES) / 4 + 1}
