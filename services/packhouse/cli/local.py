"""Work on this machine. Import it only once the worker extra is known to be there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from packhouse.cli.output import warn
from packhouse_shared.config import LoadedConfig
from packhouse_shared.events import Event
from packhouse_shared.manifest import Manifest
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children

Builder = Callable[[LoadedConfig, Path, Callable[[Event], None]], Manifest]


def children() -> Children:
    """The model is the user's own, and may read whatever the user can."""
    return Children(WorkerSettings(), confine=False)


@contextmanager
def builder(cache: bool = True, log: Callable[[str], None] | None = None) -> Iterator[Builder]:
    """Its builds share one set of children, so that the converters are imported once."""
    stages = pipeline.StageCache.open(WorkerSettings(), warn) if cache else None
    with children() as shared:

        def build(loaded: LoadedConfig, out: Path, report: Callable[[Event], None]) -> Manifest:
            context = pipeline.Context(shared, report, log or (lambda line: None), cache=stages)
            with loaded.placing_errors():
                return pipeline.build(loaded.config, loaded.root, out, context)

        yield build
