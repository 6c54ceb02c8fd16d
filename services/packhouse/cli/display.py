"""Live progress on stderr, and the closing table on stdout."""

import threading
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import Progress as Spinners
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.events import Event
from packhouse_shared.manifest import Manifest, Package
from packhouse_shared.units import size_text


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


class Progress:
    """A spinner for each running stage on a terminal; elsewhere a line as each starts and ends."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._spinners = Spinners(
            SpinnerColumn(),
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
                self._console.print(Text.assemble(mark, f" {text}", (took, "dim")), soft_wrap=True)
            elif not self._console.is_terminal:
                self.log(f"...    {text}")
            elif key in self._running:
                self._spinners.update(self._running[key], description=text)
            else:
                self._running[key] = self._spinners.add_task(text, total=None)

    def log(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)


def print_summary(manifest: Manifest, out: Path) -> None:
    console = _console()
    table = Table("target", "size", "PSNR", "run by", "gates", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("package", overflow="fold")
    for package in manifest.packages:
        table.add_row(*_row(package))
    built = {package.target for package in manifest.packages}
    for failure in manifest.failures:
        if failure.target not in built:
            table.add_row(failure.target, "-", "-", "-", Text(f"failed to {failure.stage}", "red"), "-")
    console.print(table)

    notes = [("warning", "yellow", warning) for warning in manifest.warnings]
    for package in manifest.packages:
        if package.repairs:
            names = ", ".join(dict.fromkeys(repair.name for repair in package.repairs))
            notes.append((f"{package.target} repairs", "dim", names))
        notes += [(f"{package.target} warning", "yellow", warning) for warning in package.warnings]
    targets_by_message: dict[str, list[str]] = {}
    for failure in manifest.failures:
        targets_by_message.setdefault(failure.message, []).append(failure.target)
    notes += [(", ".join(targets), "red", message) for message, targets in targets_by_message.items()]
    verdict = ("passed", "bold green") if manifest.passed else ("failed", "bold red")
    notes.append((*verdict, f"{manifest.name} {manifest.version}, see {out / MANIFEST_FILE} and report.html"))
    for label, style, text in notes:
        console.print(Text.assemble((label, style), f": {text}"), soft_wrap=True)


def _row(package: Package) -> list[str | Text]:
    verification = package.verification
    missed = [gate.name for gate in package.gates if not gate.passed]
    return [
        package.target,
        size_text(package.size_bytes),
        "-" if verification.psnr_db is None else f"{verification.psnr_db:.1f} dB",
        f"{verification.level}, {verification.samples} {verification.inputs} samples",
        Text("passed", "green") if verification.passed else Text("missed " + ", ".join(missed), "red"),
        package.path,
    ]
