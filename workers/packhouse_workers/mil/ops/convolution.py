import torch
from torch import Tensor

from packhouse_workers.mil.ops.activation import per_channel
from packhouse_workers.mil.ops.padding import padded, pairs, window_pads
from packhouse_workers.mil.registry import operator


@operator
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: list[int] | None = None,
    pad_type: str = "valid",
    pad: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Tensor:
    rank = x.dim() - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]
    pads = window_pads(pad_type, pad, x.shape[2:], spans, strides)
    even = [max(0, min(pair)) for pair in pads]
    x = padded(x, [(before - both, after - both) for (before, after), both in zip(pads, even, strict=True)])
    return torch.convolution(x, weight, bias, strides, even, dilations, False, [0] * rank, groups)


@operator
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    pad: list[int] | None = None,
    output_shape: list[int] | None = None,
    pad_type: str = "valid",
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Tensor:
    rank = x.dim() - 2
    strides, dilations, zeros = strides or [1] * rank, dilations or [1] * rank, [0] * rank
    full = torch.convolution(x, weight, None, strides, zeros, dilations, True, zeros, groups)
    crops = pairs(pad) if pad and pad_type == "custom" else [(0, 0)] * rank
    for axis, size in enumerate(full.shape[2:]):
        wanted = output_shape[axis + 2] if output_shape else None
        before = crops[axis][0]
        if pad_type == "same":
            wanted = wanted or x.shape[axis + 2] * strides[axis]
            before = max(0, size - wanted) // 2
        if wanted is not None:
            crops[axis] = (before, size - before - wanted)
    result = padded(full, [(-before, -after) for before, after in crops])
    return result if bias is None else result + per_channel(bias, result)
