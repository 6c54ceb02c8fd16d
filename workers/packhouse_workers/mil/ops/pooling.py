from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.mil.ops.padding import Pads, padded, window_pads
from packhouse_workers.mil.registry import operator


@dataclass
class _Windows:
    kernel: list[int]
    strides: list[int]
    pads: Pads
    # What `ceil_mode` adds after the padding. It never counts towards an average.
    overhang: Pads

    def sums(self, x: Tensor) -> Tensor:
        x = padded(x, self.overhang)
        lift = max(0, 2 - len(self.kernel))
        pool = functional.avg_pool3d if len(self.kernel) == 3 else functional.avg_pool2d
        kernel, strides = [1] * lift + self.kernel, [1] * lift + self.strides
        result = pool(x.unsqueeze(2) if lift else x, kernel, strides, divisor_override=1)
        return result.squeeze(2) if lift else result


def _windows(
    x: Tensor, kernel: list[int], strides: list[int] | None, pad_type: str, pad: list[int] | None, ceil: bool
) -> _Windows:
    strides = strides or [1] * len(kernel)
    pads = window_pads(pad_type, pad, x.shape[2:], kernel, strides)
    overhang = []
    for size, span, stride, (before, after) in zip(x.shape[2:], kernel, strides, pads, strict=True):
        room = size + before + after - span
        extra = -room % stride if ceil else 0
        starts_in_padding = room + extra >= size + before
        overhang.append((0, 0 if starts_in_padding else extra))
    return _Windows(kernel, strides, pads, overhang)


@operator
def max_pool(
    x: Tensor,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: str = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    windows = _windows(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    x = padded(padded(x, windows.pads, -torch.inf), windows.overhang, -torch.inf)
    pool = (torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)[len(kernel_sizes) - 1]
    return pool(x, kernel_sizes, windows.strides)


@operator
def avg_pool(
    x: Tensor,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: str = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Tensor:
    windows = _windows(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    counted = padded(
        torch.ones(1, 1, *x.shape[2:]), windows.pads, 0.0 if exclude_padding_from_average else 1.0
    )
    return windows.sums(padded(x, windows.pads)) / windows.sums(counted)


@operator
def l2_pool(
    x: Tensor,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: str = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    windows = _windows(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return windows.sums(padded(x.square(), windows.pads)).sqrt()
