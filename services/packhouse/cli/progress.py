"""A build's live progress, on stderr."""

import threading
from typing import Self

from rich.progress import Progress as Spinners
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from packhouse.cli.terminal import console
from packhouse_shared.events import Event


class Progress:
    """A spinner for each running stage on a terminal; elsewhere a line as each starts and ends."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._spinners = Spinners(
            SpinnerColumn("line" if self._console.options.ascii_only else "dots"),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._running: dict[tuple[str | None, str], TaskID] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._spinners.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._spinners.stop()

    def show(self, event: Event) -> None:
        label = f"{event.target}: {event.stage}" if event.target else event.stage
        text = f"{label}: {event.message}" if event.message else label
        with self._lock:
            key = (event.target, event.stage)
            if event.status in ("finished", "failed"):
                if key in self._running:
                    self._spinners.remove_task(self._running.pop(key))
                mark = ("ok    ", "green") if event.status == "finished" else ("FAILED", "red")
                took = "" if event.seconds is None else f" ({event.seconds:.1f} s)"
                self._console.print(Text.assemble(mark, f" {text}", (took, "dim")))
            elif not self._console.is_terminal:
                self.log(f"...    {text}")
            elif key in self._running:
                self._spinners.update(self._running[key], description=text)
            else:
                self._running[key] = self._spinners.add_task(text, total=None)

    def log(self, line: str) -> None:
        self._console.print(line)
