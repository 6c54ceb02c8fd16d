"""A task's cases, as a capture keeps them among its samples."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.config.sample_files import Item, Kind
from packhouse_shared.manifest import Inputs
from packhouse_shared.task_file import Answer
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.tensors import read_arrays, write_arrays
from packhouse_workers.tasks.protocol import Case, Query


class _Saved(BaseModel):
    kind: Kind
    # The text, or the name of the file.
    content: str
    place: str
    chat: bool
    max_tokens: int | None
    truth: Answer
    calibration: bool
    arrays: str | None


class SavedCases(BaseModel):
    reference: str
    inputs: Inputs
    cases: list[_Saved]
    # Cases with no true answer, which are only calibrated on.
    rehearsals: list[_Saved] = []


def _folder(capture: CaptureFolder) -> Path:
    return capture.samples / "task"


def save_cases(capture: CaptureFolder, cases: Iterable[Case], reference: str, inputs: Inputs) -> None:
    folder, saved = _folder(capture), SavedCases(reference=reference, inputs=inputs, cases=[])
    folder.mkdir()
    for number, case in enumerate(cases):
        query, content = case.query, case.query.item.content
        if isinstance(content, Path):
            content = shutil.copyfile(content, folder / f"{number}{content.suffix}").name
        if case.arrays:
            write_arrays(folder / f"{number}-arrays.npz", case.arrays)
        (saved.cases if case.truth else saved.rehearsals).append(
            _Saved(
                kind=query.item.kind,
                content=content,
                place=query.item.place,
                chat=query.chat,
                max_tokens=query.max_tokens,
                truth=case.truth,
                calibration=case.calibration,
                arrays=f"{number}-arrays.npz" if case.arrays else None,
            )
        )
    (folder / "cases.json").write_text(saved.model_dump_json(), encoding="utf-8")


def read_saved(capture: CaptureFolder) -> SavedCases:
    return SavedCases.model_validate_json((_folder(capture) / "cases.json").read_bytes())


def load_cases(capture: CaptureFolder, saved: Iterable[_Saved]) -> Iterator[Case]:
    folder = _folder(capture)
    for each in saved:
        content = each.content if each.kind == "text" else folder / Path(each.content).name
        query = Query(Item(each.kind, content, each.place), each.chat, each.max_tokens)
        arrays = read_arrays(folder / Path(each.arrays).name) if each.arrays else {}
        yield Case(query, each.truth, each.calibration, arrays)
