"""Runs a task's cases through a package, and measures the answers."""

import base64
import io
import math
from collections.abc import Callable

from packhouse_shared.errors import RefusedError
from packhouse_shared.figures import FIGURES
from packhouse_shared.manifest import ShownSample, TaskVerification
from packhouse_shared.task_file import Answer
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.tasks.cases import load_cases, read_saved
from packhouse_workers.tasks.protocol import Case, Observed, Task
from packhouse_workers.verify.runtime import Runtime

_SHOWN_SAMPLES = 3
_SHOWN_CHARACTERS = 300
_SHOWN_PIXELS = 200


def judge_task(
    task: Task, runtime: Runtime, capture: CaptureFolder, wanted: Callable[[bool], bool]
) -> TaskVerification:
    """`wanted` is told whether a case is for calibration."""
    saved = read_saved(capture)
    cases = load_cases(capture, (each for each in saved.cases if wanted(each.calibration)))
    observed = [(case, task.observe(runtime, case)) for case in cases]
    if not observed:
        raise RefusedError("no sample is left after calibration")
    figures = task.figures(observed)
    return TaskVerification(
        name=task.file.task,
        reference=saved.reference,
        inputs=saved.inputs,
        samples=len(observed),
        figures={name: _finite(value) for name, value in figures.items()},
        examples=[_shown(task, *pair) for pair in _worst(task, observed)],
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _worst(task: Task, observed: Observed) -> Observed:
    def badness(pair: tuple[Case, Answer]) -> list[float]:
        figures = task.figures([pair]).items()
        return [-math.inf if value is None else FIGURES[name].badness(value) for name, value in figures]

    return sorted(observed, key=badness, reverse=True)[:_SHOWN_SAMPLES]


def _shown(task: Task, case: Case, answer: Answer) -> ShownSample:
    item = case.query.item
    shown = ShownSample(source=task.shown(case, case.truth), package=task.shown(case, answer))
    if item.kind == "image":
        picture, saved = read_image(item), io.BytesIO()
        picture.thumbnail((_SHOWN_PIXELS, _SHOWN_PIXELS))
        picture.save(saved, "JPEG", quality=70)
        shown.picture = base64.b64encode(saved.getvalue()).decode()
    else:
        text = item.content if isinstance(item.content, str) else item.place
        shown.text = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
    return shown
