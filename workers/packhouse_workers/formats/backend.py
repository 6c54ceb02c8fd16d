"""What a format provides for writing a package. `stages/convert.py` drives it."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from packhouse_shared.config import BuildConfig, Gates, Target
from packhouse_shared.errors import Cause, PackhouseError, RefusedError
from packhouse_shared.formats import FORMATS
from packhouse_shared.interface import Method
from packhouse_shared.readers.graphs import reader_of
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.compression.auto.subject import Subject
from packhouse_workers.compression.storage import Storage
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import load_runtime
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.places import summary
from packhouse_workers.ir.saved import SavedCapture
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import Dialect
from packhouse_workers.sandbox import progress
from packhouse_workers.verify.runtime import Runtime


@dataclass(frozen=True)
class Conversion:
    config: BuildConfig
    target: Target
    capture: SavedCapture
    # Where to save the package. Files written beside it travel with it.
    path: Path
    remedies: frozenset[Remedy] = frozenset()

    @property
    def gates(self) -> Gates:
        return self.config.gates_for(self.target)

    @property
    def metadata(self) -> dict[str, str]:
        return {"version": self.config.version, **self.config.metadata}


class LoweringError(RefusedError):
    """The maker's converter failed on a legal graph, which finding the faulty operator may mend."""


class Backend:
    """Writes one package. What it has to say of it goes in `converted`, and its repairs in `ledger`."""

    def __init__(self, job: Conversion) -> None:
        self.job = job
        self.ledger = Ledger(job.target.skip_repairs)
        self.converted = Converted()


class GraphBackend(Backend, ABC):
    """Is given graphs that hold only its dialect's operators, with their weights compressed."""

    dialect: ClassVar[Dialect]
    boundary: ClassVar[Boundary]
    storage: Storage

    @abstractmethod
    def load_trial(self, graph: Graph, method: Method, folder: Path) -> Runtime:
        """Packages a graph at full precision in a scratch folder, and loads it."""

    def mend(self, diagnosis: Diagnosis) -> None:
        diagnosis.mend(self.load_trial)

    @abstractmethod
    def emit(self, methods: Sequence[CompressedMethod]) -> None:
        """Saves the package, and its operator list."""


class MakersBackend(GraphBackend):
    """Gives the graphs to the maker's converter, and reads what the package needs from its saved bytes."""

    @abstractmethod
    def save(self, methods: Sequence[CompressedMethod], path: Path) -> None: ...

    def load_trial(self, graph: Graph, method: Method, folder: Path) -> Runtime:
        path = folder / f"trial{self.job.path.suffix}"
        self.save([CompressedMethod(graph, method, [])], path)
        return load_runtime(path, self.job.target.format)

    def emit(self, methods: Sequence[CompressedMethod]) -> None:
        path = self.job.path
        progress(message=f"converting for {self.dialect.name}")
        try:
            self.save(methods, path)
        except (PackhouseError, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            cause = Cause(summary(error), hint="--verbose shows the whole error")
            raise LoweringError(f"this model can't be converted for {self.dialect.name}", [cause]) from None
        row = FORMATS[self.job.target.format]
        saved = reader_of(row).read(path)
        self.converted.operators = sorted(saved.calls)
        if saved.min_os:
            self.converted.details["min_os"] = saved.min_os
        if row.operator_list and saved.kernels:
            files = reader_of(row).list_files({name: frozenset(each) for name, each in saved.kernels.items()})
            path.with_name(row.operator_list).write_text(files[row.operator_list], encoding="utf-8")


class DirectBackend(Backend, ABC):
    """Starts from something other than our graph: TorchScript, or a saved package."""

    @abstractmethod
    def write(self) -> None: ...

    def subject(self) -> Subject:
        """What `auto` tries its recipes on."""
        raise RefusedError(
            "`auto` needs a graph, and this source has none", self.job.capture.index.export_causes
        )


AnyBackend = GraphBackend | DirectBackend
