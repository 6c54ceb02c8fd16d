"""A task has two halves: a `Packer`, which sees the source, and a `Task`, which sees only the package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from packhouse_shared.answers import answer_lines
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.sample_files import Item, Kind, list_items, needs_preprocessing
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import ShownAnswer
from packhouse_shared.task_file import Answer, Example, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.stock import stock_items
from packhouse_workers.verify.runtime import Runtime

_SHOWN_LINES = 3


@dataclass(frozen=True)
class Query:
    """A text, a picture or a sound, and how to answer it."""

    item: Item
    chat: bool = False
    max_tokens: int | None = None
    # Is given each piece of a text as it is written.
    stream: Callable[[str], None] = lambda piece: None


@dataclass
class Case:
    """A query, with the answer of the source's own pipeline."""

    query: Query
    truth: Answer
    # A conversion may learn from it, and then it is left out of verification.
    calibration: bool = False
    # What else judging needs of the source.
    arrays: Tensors = field(default_factory=dict)


# Each case, with what `Task.observe` gave for it.
Observed = Sequence[tuple[Case, Answer]]


class Task(ABC):
    """Gets answers from a package, and compares them with true ones."""

    takes: ClassVar[Kind]
    # Whether a query's `chat` and `max_tokens` mean anything to it.
    writes_text: ClassVar[bool] = False
    # Whether the package's tensors are those of the captured methods, so that they can be compared too.
    compares_tensors: ClassVar[bool] = True

    def __init__(self, file: TaskFile, assets: Path) -> None:
        self.file, self.assets = file, assets
        self.warnings: list[str] = []

    @abstractmethod
    def answer(self, runtime: Runtime, query: Query) -> Answer: ...

    def observe(self, runtime: Runtime, case: Case) -> Answer:
        """The answer, and whatever else `figures` needs."""
        return self.answer(runtime, case.query)

    @abstractmethod
    def figures(self, observed: Observed) -> dict[str, float | None]:
        """By their names in `FIGURES`, the task's own measure first. It must take a single case too."""

    def shown(self, case: Case, answer: Answer) -> ShownAnswer:
        return ShownAnswer(lines=answer_lines(answer, _SHOWN_LINES))


@dataclass(frozen=True)
class Packing:
    config: BuildConfig
    # The folder of the config's files.
    root: Path
    source: SourceModel
    # The user's file or folder.
    samples: Path | None
    # Files written here travel with every package.
    assets: Path
    scratch: Path


class Packer(ABC):
    """Finishes a source model for its task. The capture calls the methods in the order written here."""

    task_class: ClassVar[type[Task]]
    # What gives the true answers, for the manifest.
    reference: str

    def __init__(self, job: Packing) -> None:
        assert job.config.task
        self.job, self.source, self.options = job, job.source, job.config.task

    @classmethod
    @abstractmethod
    def suits(cls, source: SourceModel) -> bool:
        """Whether `init` should write this task."""

    @abstractmethod
    def finish(self) -> SourceModel:
        """The methods that go into the package, with default inputs that the config may change."""

    @abstractmethod
    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        """Is given each method's settled inputs. Writes whatever the file names into the assets."""

    @cached_property
    def items(self) -> list[Item]:
        """The user's samples, or stock ones."""
        path, kind = self.job.samples, self.task_class.takes
        if path is None:
            return self.stock()
        items = list_items(path) if needs_preprocessing(path) else []
        if not items or items[0].kind != kind:
            raise InputError(f"samples: {self.options.name} is judged on {kind}s, and {path.name} holds none")
        return items

    def stock(self) -> list[Item]:
        return stock_items(self.task_class.takes, self.job.scratch)

    def tensors(self, task: Task, method: str) -> list[Tensors]:
        """The method's real samples, one for each item. With none, they come from its episode or noise."""
        return []

    @abstractmethod
    def cases(self, task: Task, eager: Runtime, learnt: Collection[int]) -> Iterator[Case]:
        """`eager` runs the finished methods in PyTorch. `learnt` numbers the items kept for calibration."""

    def examples(self, task: Task, eager: Runtime) -> list[Example]:
        """They ship in apps, so they are never the user's samples."""
        return []
