"""torchvision's operators, which are written in C++, in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.ir.nodes import largest_size
from packhouse_workers.ir.suppression import survivors

_MOST_BOXES = 2048


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    most = largest_size(scores.shape[0])
    if most > _MOST_BOXES:
        raise ValueError(f"every pair of boxes is compared, so keep the best {_MOST_BOXES} with topk first")
    order = scores.sort(descending=True, stable=True).indices
    boxes = torch.constant_pad_nd(dets.index_select(0, order), (0, 0, 0, max(most, 1) - order.shape[0]))
    return order[survivors(boxes, iou_threshold).index_select(0, torch.arange(order.shape[0])) > 0.5]


def roi_align(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int,
    sampling_ratio: int, aligned: bool,
) -> Tensor:  # fmt: skip
    """It treats each axis alone, so it is a product with one matrix from each side."""
    left, top, right, bottom = (rois[:, 1:] * spatial_scale - 0.5 * aligned).unbind(1)

    def weights(start: Tensor, end: Tensor, bins: int, size: int) -> Tensor:
        step = ((end - start) if aligned else (end - start).clamp(min=1))[:, None, None] / bins
        count = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
        spacing = step / count.clamp(min=1)
        begin = start[:, None, None] + step * torch.arange(bins)[:, None]
        numbers = torch.arange(sampling_ratio if sampling_ratio > 0 else largest_size(size) + 4)
        if sampling_ratio <= 0:
            # However large a bin is, only this many of its points lie on the map.
            numbers = numbers + ((-1 - begin) / spacing.clamp(min=0.5) - 0.5).floor().relu()
        points = begin + (numbers + 0.5) * spacing
        counts = (numbers < count) & (points >= -1) & (points <= size)
        near = (1 - (points.clamp(0, size - 1)[..., None] - torch.arange(size)).abs()).relu()
        return ((near * counts[..., None]).sum(2) / count.clamp(min=1))[:, None].to(input.dtype)

    rows = weights(top, bottom, pooled_height, input.shape[2])
    columns = weights(left, right, pooled_width, input.shape[3])
    return rows @ input.index_select(0, rois[:, 0].long()) @ columns.transpose(2, 3)


def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, stride_h: int, stride_w: int,
    pad_h: int, pad_w: int, dilation_h: int, dilation_w: int, groups: int, offset_groups: int, use_mask: bool,
) -> Tensor:  # fmt: skip
    """Samples the input at each tap of the kernel, which leaves a convolution of size 1."""
    (batch, channels, height, width), (rows, columns) = input.shape, offset.shape[2:]
    taps = torch.arange(weight.shape[2] * weight.shape[3])[:, None, None]
    ys = taps // weight.shape[3] * dilation_h + torch.arange(rows)[:, None] * stride_h - pad_h
    xs = taps % weight.shape[3] * dilation_w + torch.arange(columns) * stride_w - pad_w
    down, across = offset.reshape(batch * offset_groups, len(taps), 2, rows, columns).unbind(2)
    grid = torch.stack([(2 * (xs + across) + 1) / width - 1, (2 * (ys + down) + 1) / height - 1], -1)
    grouped = input.reshape(batch * offset_groups, -1, height, width)
    sampled = functional.grid_sample(grouped, grid.flatten(1, 2), align_corners=False)
    if use_mask:
        sampled = sampled * mask.reshape(batch * offset_groups, 1, -1, columns)
    sampled = sampled.reshape(batch, channels * len(taps), rows, columns)
    return functional.conv2d(sampled, weight.flatten(1)[..., None, None], bias, groups=groups)
