"""Runs a task's cases through a package, and measures the answers."""

import base64
import io
import math
from collections.abc import Collection

from packhouse_shared.errors import RefusedError
from packhouse_shared.figures import FIGURES
from packhouse_shared.manifest import ShownSample, TaskVerification
from packhouse_shared.task_file import Answer
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.tasks.cases import SavedCases, load_cases, read_saved
from packhouse_workers.tasks.protocol import Case, Observed, Task
from packhouse_workers.verify.runtime import Runtime

_SHOWN_SAMPLES = 3
_SHOWN_CHARACTERS = 300
_SHOWN_PIXELS = 200


def judge_task(task: Task, runtime: Runtime, capture: CaptureFolder, calibrated: bool) -> TaskVerification:
    saved = read_saved(capture)
    cases = load_cases(capture, (each for each in saved.cases if not (calibrated and each.calibration)))
    observed = [(case, task.observe(runtime, case)) for case in cases]
    if not observed:
        raise RefusedError("no sample is left after calibration")
    found = _figures(task, saved, observed)
    found.examples = [_shown(task, *pair) for pair in _worst(task, observed)]
    return found


def try_task(
    task: Task, runtime: Runtime, capture: CaptureFolder, places: Collection[int]
) -> TaskVerification | None:
    """For a conversion: on the cases at these places among those for calibration, if there are any."""
    saved = read_saved(capture)
    learnt = [each for each in saved.cases if each.calibration]
    cases = load_cases(capture, (each for place, each in enumerate(learnt) if place in places))
    observed = [(case, task.observe(runtime, case)) for case in cases]
    return _figures(task, saved, observed) if observed else None


def _figures(task: Task, saved: SavedCases, observed: Observed) -> TaskVerification:
    return TaskVerification(
        name=task.file.task,
        reference=saved.reference,
        inputs=saved.inputs,
        samples=len(observed),
        figures={name: _finite(value) for name, value in task.figures(observed).items()},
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
