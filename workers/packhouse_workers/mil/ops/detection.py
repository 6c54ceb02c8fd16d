import torch
from torch import Tensor

from packhouse_workers.mil.registry import Call, operator


def _overlaps(box: Tensor, boxes: Tensor) -> Tensor:
    """Intersection over union, of boxes given as centre and size."""
    low = torch.maximum(box[:2] - box[2:] / 2, boxes[:, :2] - boxes[:, 2:] / 2)
    high = torch.minimum(box[:2] + box[2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2)
    shared = (high - low).clamp(min=0).prod(1)
    return shared / (box[2:].prod() + boxes[:, 2:].prod(1) - shared)


def _survivors(
    boxes: Tensor, scores: Tensor, iou: float, lowest: float, most: int, per_class: bool
) -> Tensor:
    best, classes = scores.max(1)
    waiting = best.argsort(descending=True, stable=True)
    waiting = waiting[best[waiting] >= lowest]
    kept = torch.full([most], -1)
    for place in range(most):
        if not len(waiting):
            break
        winner, waiting = waiting[0], waiting[1:]
        kept[place] = winner
        beaten = _overlaps(boxes[winner], boxes[waiting]) > iou
        waiting = waiting[~(beaten & (classes[waiting] == classes[winner]) if per_class else beaten)]
    return kept


@operator
def non_maximum_suppression(
    call: Call,
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_boxes: int,
    score_threshold: float = -torch.inf,
    per_class_suppression: bool = False,
) -> tuple[Tensor, ...]:
    """Unused places hold zeros and the index -1. Since iOS 17 the boxes run along the last axis."""
    if call.opset >= 17:
        boxes, scores = boxes.mT, scores.mT
    settings = (iou_threshold, score_threshold, max_boxes, per_class_suppression)
    indices = torch.stack(
        [_survivors(own, rated, *settings) for own, rated in zip(boxes, scores, strict=True)]
    )
    used = indices >= 0
    rows = indices.clamp(min=0).unsqueeze(-1)
    boxes, scores = (each.take_along_dim(rows, 1).where(used.unsqueeze(-1), 0) for each in (boxes, scores))
    return (boxes.mT, scores.mT, indices) if call.opset >= 17 else (boxes, scores, indices, used.sum(1))
