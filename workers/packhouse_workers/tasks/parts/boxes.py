"""Turns a detector's candidates into detections, with operators and shapes that every format has."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from packhouse_shared.errors import InputError
from packhouse_shared.task_file import Answer
from packhouse_workers.ir.suppression import survivors
from packhouse_workers.ir.tensors import Tensors

# How many of the best candidates are compared with each other.
_COMPARED = 512


@dataclass(frozen=True)
class Candidates:
    # [N, 4]: x0, y0, x1, y1 in shares of the picture.
    boxes: torch.Tensor
    # [N, classes]
    scores: torch.Tensor


def from_queries(logits: torch.Tensor, centred: torch.Tensor, classes: int) -> Candidates:
    """A model with a class for "nothing" gives each box one class; others score each class alone."""
    centre, half = centred[0, :, :2], centred[0, :, 2:] / 2
    corners = torch.cat([centre - half, centre + half], dim=1)
    if logits.shape[-1] == classes:
        return Candidates(corners, logits[0].sigmoid())
    if logits.shape[-1] != classes + 1:
        raise InputError(f"labels: there are {classes}, but the model scores {logits.shape[-1]} classes")
    scores = logits[0].softmax(-1)[:, :-1]
    return Candidates(corners, scores * (scores >= scores.amax(1, keepdim=True)).float())


def best(candidates: Candidates, threshold: float, iou: float | None, most: int) -> Tensors:
    """`most` rows or fewer, best first. Those past `count` are zero."""
    # Rows first, so that the pairs of a box and a class to sort are few.
    _, rows = candidates.scores.amax(1).topk(min(len(candidates.scores), _COMPARED))
    table = candidates.scores.index_select(0, rows)
    scores, pairs = table.flatten().topk(min(table.numel(), most if iou is None else _COMPARED))
    places = pairs // table.shape[1]
    boxes, classes = candidates.boxes.index_select(0, rows.index_select(0, places)), pairs % table.shape[1]
    if iou is not None:
        scores, order = (scores * survivors(boxes, iou, classes)).topk(min(len(scores), most))
        boxes, classes = boxes.index_select(0, order), classes.index_select(0, order)
    kept = scores > threshold
    return {
        "boxes": (boxes * kept.float()[:, None])[None],
        "scores": (scores * kept.float())[None],
        "classes": (classes * kept.long()).int()[None],
        "count": kept.int().sum(0, keepdim=True).int(),
    }


def iou(first: Sequence[float], second: Sequence[float]) -> float:
    def area(x0: float, y0: float, x1: float, y1: float) -> float:
        return max(x1 - x0, 0) * max(y1 - y0, 0)

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    return shared / (area(*first) + area(*second) - shared) if shared else 0.0


def suppressed_one_by_one(found: list[Answer], limit: float | None) -> list[Answer]:
    """The textbook way, for the true answers."""
    kept: list[Answer] = []
    for each in sorted(found, key=lambda each: -each["score"]):
        rivals = (other["box"] for other in kept if other["label"] == each["label"])
        if limit is None or all(iou(each["box"], box) <= limit for box in rivals):
            kept.append(each)
    return kept
