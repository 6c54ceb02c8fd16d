"""Applies the table of rules to a model."""

from collections.abc import Collection, Iterable

from pydantic import BaseModel

from packhouse_shared.bench.results import ComputeUnits
from packhouse_shared.manifest import Processor
from packhouse_shared.readers.mil.model import Model
from packhouse_shared.readers.mil.rules.patterns import Subject
from packhouse_shared.readers.mil.rules.table import RULES, Effect

_NAMED_PLACES = 3
_PROCESSORS = {"cpu": "the CPU", "gpu": "the GPU", "neural_engine": "the Neural Engine"}
_EFFECTS = {"fails": "fails to load or crashes", "wrong": "gives wrong results", "doubt": "may misbehave"}


class Finding(BaseModel):
    """A rule that the model breaks."""

    rule: str
    effect: Effect
    processors: list[Processor]
    problem: str
    # What to write instead. Without one, the model must be loaded on the other processors.
    safe_form: str | None
    source: str
    places: list[str]

    @property
    def blocks(self) -> bool:
        return self.effect != "doubt" and self.safe_form is not None

    def __str__(self) -> str:
        where = " and ".join(map(_PROCESSORS.__getitem__, self.processors))
        where = "a device" if len(self.processors) == len(_PROCESSORS) else where
        places = ", ".join(self.places[:_NAMED_PLACES])
        if len(self.places) > _NAMED_PLACES:
            places += f" and {len(self.places) - _NAMED_PLACES} more"
        advice = self.safe_form or f"load it with the compute units {usable_units(self.processors)}"
        return (
            f"device rule {self.rule}: {self.problem} {_EFFECTS[self.effect]} on {where} (at {places}); "
            f"{advice}. See {self.source}"
        )


def check(model: Model) -> list[Finding]:
    several = len(model.functions) > 1
    subjects = [Subject(function, several) for function in model.functions.values()]
    findings = []
    for rule in RULES:
        places = [
            f"{subject.function.name}.{place}" if several else place
            for subject in subjects
            for place in rule.find(subject)
        ]
        if places:
            findings.append(
                Finding(
                    rule=rule.name,
                    effect=rule.effect,
                    processors=list(rule.processors),
                    problem=rule.problem,
                    safe_form=rule.safe_form,
                    source=rule.source,
                    places=places,
                )
            )
    return findings


def ruled_out(findings: Iterable[Finding]) -> list[Processor]:
    return sorted({each for found in findings if found.effect != "doubt" for each in found.processors})


def usable_units(excluded: Collection[str], wanted: ComputeUnits = "all") -> ComputeUnits:
    """The wanted compute units without these processors. Every choice has the CPU."""
    has_gpu = wanted in ("all", "cpu_and_gpu") and "gpu" not in excluded
    if wanted in ("all", "cpu_and_ne") and "neural_engine" not in excluded:
        return "all" if has_gpu else "cpu_and_ne"
    return "cpu_and_gpu" if has_gpu else "cpu_only"
