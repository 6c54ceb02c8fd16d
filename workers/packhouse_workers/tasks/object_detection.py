"""A picture goes in, and labelled boxes come out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from PIL.Image import Image

from packhouse_shared.answers import answer_lines
from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import ShownAnswer
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.tasks.parts import boxes
from packhouse_workers.tasks.parts.labels import task_labels
from packhouse_workers.tasks.parts.matching import found_figures
from packhouse_workers.tasks.parts.one_call import OneCallTask, named_results
from packhouse_workers.tasks.parts.pictures import PicturePacker, PictureTask
from packhouse_workers.tasks.protocol import Case, Observed
from packhouse_workers.verify.runtime import Runtime

_THRESHOLD, _IOU, _MAX_DETECTIONS = 0.5, 0.5, 100
_SAME_BOX_IOU = 0.75
# A box of a few pixels loses that overlap by moving one, so edges may be off by this share of the picture.
_SLACK = 0.01
# A score this near the threshold may fall on either side of it.
_NEAR_THRESHOLD = 0.1
# Detectors are slow.
_STOCK_PICTURES = 8
_SHOWN_BOXES = 6


class ObjectDetection(PictureTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        count, size = int(outputs["count"][0]), torch.tensor(read_image(item).size * 2)
        rows = (outputs["classes"][0], outputs["scores"][0], outputs["boxes"][0] * size)
        found = zip(*(each[:count].tolist() for each in rows), strict=True)
        return {"detections": [{"label": self.file.labels[c], "score": s, "box": b} for c, s, b in found]}

    def figures(self, observed: Observed) -> dict[str, float | None]:
        def likeness(true: Answer, found: Answer) -> float:
            overlap = boxes.iou(true["box"], found["box"])
            is_near = all(abs(a - b) <= true["slack"] for a, b in zip(true["box"], found["box"], strict=True))
            return overlap if true["label"] == found["label"] and (overlap >= _SAME_BOX_IOU or is_near) else 0

        sure = (self.file.threshold or 0) + _NEAR_THRESHOLD
        agreement, error = found_figures(observed, "detections", likeness, sure)
        return {"box_agreement": agreement, "score_error": error}

    def shown(self, case: Case, answer: Answer) -> ShownAnswer:
        size = read_image(case.query.item).size * 2
        shares = [
            [round(edge / side, 4) for edge, side in zip(each["box"], size, strict=True)]
            for each in answer["detections"][:_SHOWN_BOXES]
        ]
        return ShownAnswer(lines=answer_lines(answer, _SHOWN_BOXES), boxes=shares)


class _Packer(PicturePacker):
    task_class, outputs, stretches = ObjectDetection, ("boxes", "scores", "classes", "count"), True

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        return type(source.module).__name__.endswith("ForObjectDetection") and cls.reads_pictures(source)

    def finish(self) -> SourceModel:
        self._labels = task_labels(self.job)
        self._threshold = _THRESHOLD if self.options.threshold is None else self.options.threshold
        self._most = self.options.max_detections or _MAX_DETECTIONS
        return replace(super().finish(), labels=self._labels)

    def stock(self) -> list[Item]:
        return super().stock()[:_STOCK_PICTURES]

    def _candidates(self, results: Tensors, height: int, width: int) -> tuple[boxes.Candidates, float | None]:
        """With the overlap at which one suppresses another. Queries learn not to repeat each other."""
        classes, iou = len(self._labels), self.options.iou
        if {"logits", "pred_boxes"} <= results.keys():
            return boxes.from_queries(results["logits"], results["pred_boxes"], classes), iou
        named = {"boxes", "scores"} <= results.keys()
        corners, *others = [results["boxes"], results["scores"]] if named else list(results.values())
        scores = next(iter(others), None)
        if scores is None or corners.dim() != 3 or (*corners.shape[:2], classes) != tuple(scores.shape):
            given = ", ".join(f"{name} {list(each.shape)}" for name, each in results.items())
            raise InputError(
                f"task: object-detection needs `boxes` [1, N, 4] and `scores` [1, N, {classes}], "
                f"or `logits` and `pred_boxes`, and the model gives {given}"
            )
        shares = corners / torch.tensor([width, height, width, height], dtype=torch.float32)
        return boxes.Candidates(shares[0], scores[0]), _IOU if iou is None else iou

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        candidates, iou = self._candidates(results, *next(iter(inputs.values())).shape[2:])
        return boxes.best(candidates, self._threshold, iou, self._most)

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        own = {"labels": self._labels, "threshold": self._threshold}
        return super().describe(inputs).model_copy(update=own)

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        settings = task.file.image
        assert settings

        def kept(picture: Image, found: list[Answer], iou: float | None) -> Answer:
            best = boxes.suppressed_one_by_one(found, iou)[: self._most]
            return {"detections": [each | {"slack": _SLACK * max(picture.size)} for each in best]}

        if self.source.folder and self.processor:
            self.reference, processor = "transformers' processor", self.processor.at_size(settings)

            # The pipeline's own steps, less its last, which cuts every edge to a whole pixel.
            def from_processor(item: Item) -> Answer:
                picture = read_image(item)
                results = self.source.module(**processor(picture, return_tensors="pt"))
                (own,) = processor.post_process_object_detection(
                    results, self._threshold, [picture.size[::-1]]
                )
                rows = zip(*(own[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
                found = [{"label": self._labels[c], "score": s, "box": b} for c, s, b in rows]
                return kept(picture, found, self.options.iou)

            return from_processor

        def from_model(item: Item) -> Answer:
            picture = read_image(item)
            results = named_results(self.own_results(task, picture))
            candidates, iou = self._candidates(results, settings.height, settings.width)
            corners, scores = candidates.boxes * torch.tensor(picture.size * 2), candidates.scores
            found = [
                {"label": self._labels[kind], "score": float(scores[row, kind]), "box": corners[row].tolist()}
                for row, kind in (scores > self._threshold).nonzero().tolist()
            ]
            return kept(picture, found, iou)

        self.reference = "the model"
        return from_model


PACKER = _Packer
