"""Greedy suppression of overlapping boxes, with operators and shapes that every format has."""

import torch
from torch import Tensor

# A block is settled at once, by trying each subset of its boxes.
_LARGEST_BLOCK = 10


def survivors(boxes: Tensor, iou: float, classes: Tensor | None = None) -> Tensor:
    """1 for each of a fixed number of boxes, sorted best first, that no better box which stays overlaps.

    Whether a box stays can depend on every box before it, so the blocks are settled in order.
    """
    count = len(boxes)
    size = min(count.bit_length(), _LARGEST_BLOCK)
    rows = boxes if classes is None else torch.cat([boxes, classes[:, None].to(boxes.dtype)], 1)
    rows = torch.cat([rows, rows.new_zeros(-count % size, rows.shape[1])]).float()
    blocks = rows.reshape(-1, size, rows.shape[1])
    subsets = (torch.arange(2**size)[:, None] // 2 ** torch.arange(size) % 2).float()

    # The true subset holds just the boxes that are free of earlier blocks and that none of its own beats.
    # The number of places at which a subset breaks that rule is linear in which boxes are free.
    beats = _overlap(blocks, blocks, iou) * torch.ones(size, size).triu(1)
    slopes = ((1 - beats.transpose(1, 2) @ subsets.T).relu() * (2 * subsets.T - 1)).unbind()
    start = 1 - subsets.sum(1)[None]

    beaten, stays = rows.new_zeros(1, len(rows)), []
    for number, victims in enumerate(_overlap(blocks, rows[None], iou).unbind()):
        free = (1 - beaten[:, number * size : (number + 1) * size]).relu()
        stays.append((start + free @ slopes[number]).relu() @ subsets)
        beaten = beaten + stays[-1] @ victims
    return torch.cat(stays, 1)[0, :count]


def _overlap(first: Tensor, second: Tensor, iou: float) -> Tensor:
    """For each pair of rows. Areas are in shares of the first's, as pixels would pass the range of fp16."""
    ours, theirs = first[:, :, None].unbind(-1), second[:, None].unbind(-1)
    shared, other = [], []
    for low, high in ((0, 2), (1, 3)):
        side = ours[high] - ours[low]
        side = torch.where(side > 0, side, 1.0)
        shared.append((ours[high].minimum(theirs[high]) - ours[low].maximum(theirs[low])).relu() / side)
        other.append((theirs[high] - theirs[low]).relu() / side)
    overlaps = (shared[0] * shared[1] * (1 + iou) > iou * (1 + other[0] * other[1])).float()
    return overlaps * (ours[4] == theirs[4]).float() if len(ours) > 4 else overlaps
