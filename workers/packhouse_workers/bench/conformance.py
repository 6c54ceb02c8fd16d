"""Runs the operator cases and the device rules' cases in Core ML, and compares it with the emulator."""

import tempfile
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel

from packhouse_shared.bench.results import ComputeUnits
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.readers.mil.rules import RULES
from packhouse_workers.bench.packages import installed_versions
from packhouse_workers.sandbox import Children, Errand

_CHILD = "packhouse_workers.bench.case_packages"
_UNITS: tuple[ComputeUnits, ...] = get_args(ComputeUnits)


class Trial(BaseModel):
    """One package, on one choice of compute units."""

    # A rule's case is meant to differ: that confirms the rule.
    kind: Literal["operators", "rule"]
    name: str
    precision: str
    compute_units: ComputeUnits
    # Why it did not load or run.
    error: str | None = None
    differences: dict[str, str] = {}
    placed_on: list[str] = []

    @property
    def problems(self) -> list[str]:
        found = [f"{output} {difference}" for output, difference in self.differences.items()]
        return [self.error] if self.error else found


class Report(BaseModel):
    machine: str
    versions: dict[str, str]
    trials: list[Trial]


class Conformance:
    """Every step has its own process, since Core ML may crash."""

    def __init__(self, children: Children, work: Path) -> None:
        self._children = children
        self._work = work

    def empty_report(self) -> Report:
        return Report(machine=self._in_child("machine", self._work), versions=installed_versions(), trials=[])

    def trials(self, only: Collection[str] = ()) -> Iterator[Trial]:
        """`only` has names of groups, cases or rules."""
        groups: dict[str, list[str]] = self._in_child("list_cases", self._work)
        rules = [rule.name for rule in RULES]
        known = [*groups, *rules, *(name for names in groups.values() for name in names)]
        if unknown := next((name for name in only if name not in known), None):
            raise InputError(f"--only: there is no case {unknown!r}; {suggestion(unknown, known)}")
        for group, names in groups.items():
            if chosen := [name for name in names if not only or name in only or group in only]:
                for precision in ("fp32", "fp16"):
                    yield from self._operators(group, chosen, precision, _UNITS)
        for rule in rules:
            if not only or rule in only:
                folder = self._write("write_rule", rule=rule)
                for units in _UNITS:
                    yield self._run(
                        folder, Trial(kind="rule", name=rule, precision="fp16", compute_units=units)
                    )

    def _operators(
        self, group: str, names: list[str], precision: str, choices: Collection[ComputeUnits]
    ) -> Iterator[Trial]:
        """Where the cases fail together, each is tried alone."""
        folder = self._write("write_cases", group=group, names=names, precision=precision)
        name, failing = group if len(names) > 1 else f"{group}.{names[0]}", []
        for units in choices:
            trial = Trial(kind="operators", name=name, precision=precision, compute_units=units)
            yield (trial := self._run(folder, trial))
            if trial.error and len(names) > 1:
                failing.append(units)
        if failing:
            for each in names:
                yield from self._operators(group, [each], precision, failing)

    def _write(self, function: str, **arguments: Any) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._work))
        self._in_child(function, folder, folder=str(folder), **arguments)
        return folder

    def _run(self, folder: Path, trial: Trial) -> Trial:
        with tempfile.TemporaryDirectory(dir=self._work) as scratch:
            try:
                found = self._in_child(
                    "compare", Path(scratch), folder=str(folder), units=trial.compute_units
                )
            except (RefusedError, InputError) as error:
                found = {"error": str(error)}
        return trial.model_copy(update=found)

    def _in_child(self, function: str, write: Path, /, **arguments: Any) -> Any:
        errand = Errand(f"{_CHILD}:{function}", arguments, write, [self._work], [_CHILD])
        return self._children.run(
            errand, on_progress=lambda _: None, on_log=lambda _: None, cancel=threading.Event()
        )
