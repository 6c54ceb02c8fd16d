"""A vocoder: ConvNeXt blocks turn mel frames into magnitudes and phases, and an inverse STFT into sound.

Its weights are random. To package a trained one, load its state_dict in `build`.
"""

import torch
from torch import Tensor, nn

MELS = 100
FFT_SIZE = 1024
HOP = 256


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.mix_frames = nn.Conv1d(width, width, 7, padding=3, groups=width)
        self.mix_channels = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )
        self.gain = nn.Parameter(torch.full((width,), 1 / layers))

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.gain * self.mix_channels(self.mix_frames(x).transpose(1, 2))
        return x + change.transpose(1, 2)


class Vocoder(nn.Module):
    window: Tensor

    def __init__(self, width: int = 192, layers: int = 4) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv1d(MELS, width, 7, padding=3), *(ConvNeXtBlock(width, layers) for _ in range(layers))
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, FFT_SIZE + 2))
        self.register_buffer("window", torch.hann_window(FFT_SIZE))

    def forward(self, mel: Tensor) -> dict[str, Tensor]:
        level, phase = self.head(self.backbone(mel).transpose(1, 2)).transpose(1, 2).chunk(2, dim=1)
        magnitude = level.exp().clamp(max=100)
        spectrum = torch.complex(magnitude * phase.cos(), magnitude * phase.sin())
        return {"audio": torch.istft(spectrum, FFT_SIZE, HOP, window=self.window)}


def build() -> nn.Module:
    return Vocoder()
