"""What every stage is given: children to work in, and somewhere to report."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from packhouse_shared.errors import PackhouseError
from packhouse_shared.events import Event
from packhouse_shared.formats import FORMATS
from packhouse_workers.formats import backend_module, runtime_module
from packhouse_workers.pipeline.cache import StageCache
from packhouse_workers.sandbox import Children, Errand

CAPTURE = "packhouse_workers.stages.capture"
# torch imports these only when first used, and every stage would pay for them again.
EXPORT = ("torch._dynamo", "torch.export._trace", "torch.export.pt2_archive._package")
HUGGING_FACE = "packhouse_workers.sources.huggingface"
CONVERT = "packhouse_workers.stages.convert"
VERIFY = "packhouse_workers.stages.verify"

# What a long-lived worker imports once, so that no job pays for it. Other formats join when first used.
_USUAL = [name for name, row in FORMATS.items() if row.extra == "worker"]
PRELOAD = (
    CAPTURE, *EXPORT, HUGGING_FACE, CONVERT, VERIFY,
    *(module for name in _USUAL for module in (backend_module(name), runtime_module(name))),
)  # fmt: skip


def capture_imports(is_hugging_face: bool) -> list[str]:
    return [CAPTURE, *EXPORT, *[HUGGING_FACE] * is_hugging_face]


def converter_imports(format_name: str) -> list[str]:
    return [CONVERT, *EXPORT, backend_module(format_name)]


@dataclass(frozen=True)
class Context:
    children: Children
    report: Callable[[Event], None] = lambda event: None
    log: Callable[[str], None] = lambda line: None
    cancel: threading.Event = field(default_factory=threading.Event)
    cache: StageCache | None = None

    @contextmanager
    def stage(self, name: str, target: str | None = None) -> Iterator["Stage"]:
        stage, start = Stage(self, name, target), time.monotonic()
        self.report(Event(stage=name, target=target, status="started"))
        try:
            yield stage
        except PackhouseError:
            stage.failed = True
            raise
        finally:
            seconds = time.monotonic() - start
            status: Any = "failed" if stage.failed else "finished"
            self.report(
                Event(stage=name, target=target, status=status, message=stage.outcome, seconds=seconds)
            )


@dataclass
class Stage:
    context: Context
    name: str
    target: str | None
    outcome: str = ""
    failed: bool = False

    def say(self, message: str) -> None:
        self.context.report(Event(stage=self.name, target=self.target, status="progress", message=message))

    def run(self, errand: Errand) -> Any:
        return self.context.children.run(
            errand,
            on_progress=lambda fields: self.say(str(fields.get("message", ""))),
            on_log=self.context.log,
            cancel=self.context.cancel,
        )
