"""A task's class names, and how its logits become probabilities."""

from collections.abc import Callable
from typing import Any

import torch

from packhouse_shared.errors import InputError
from packhouse_shared.task_file import Answer
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.samples.labels import model_labels
from packhouse_workers.tasks.protocol import Observed, Packing

# A label that the source scores at this share of its best is a tie, which rounding may decide either way.
_TIE = 0.8
# Of a true answer. The rest decide nothing, and a thousand for each sample would be large.
KEPT_LABELS = 10


def task_labels(job: Packing) -> list[str]:
    labels = model_labels(job.source, job.config, job.root)
    if not labels:
        raise InputError("labels: the source doesn't name its classes, so the task needs them here")
    if job.source.folder:
        settings: Any = job.source.module.config
        settings.id2label = dict(enumerate(labels))
    return labels


def class_scores(results: Tensors, labels: list[str], rank: int) -> torch.Tensor:
    scores = results.get("logits", next(iter(results.values())))
    if scores.dim() != rank or scores.shape[-1] != len(labels):
        raise InputError(
            f"task: it needs a score for each of the {len(labels)} labels, along the last of {rank} axes, "
            f"and the model gives {list(scores.shape)}"
        )
    return scores


def activation(job: Packing, classes: int) -> Callable[[torch.Tensor], torch.Tensor]:
    assert job.config.task
    kind = getattr(job.source.module.config, "problem_type", None) if job.source.folder else None
    usual = "sigmoid" if classes == 1 or kind == "multi_label_classification" else "softmax"
    name = job.config.task.activation or ("none" if kind == "regression" else usual)
    return {"softmax": lambda x: x.softmax(-1), "sigmoid": torch.sigmoid, "none": lambda x: x}[name]


def ranked(probabilities: torch.Tensor, labels: list[str]) -> Answer:
    scores, order = probabilities[0].sort(descending=True, stable=True)
    pairs = zip(order.tolist(), scores.tolist(), strict=True)
    return {"labels": [{"label": labels[index], "score": score} for index, score in pairs]}


def label_figures(observed: Observed) -> dict[str, float | None]:
    same, errors = 0, []
    for case, answer in observed:
        true, found = _by_label(case.truth), _by_label(answer)
        best, label = case.truth["labels"][0], answer["labels"][0]["label"]
        same += label == best["label"] or true.get(label, 0) >= _TIE * best["score"] > 0
        errors.append(max(abs(found.get(name, 0) - score) for name, score in true.items()))
    return {"label_agreement": same / len(observed), "score_error": sum(errors) / len(errors)}


def _by_label(answer: Answer) -> dict[str, float]:
    """Two classes may share a name, and then the better counts."""
    return {each["label"]: each["score"] for each in reversed(answer["labels"])}
