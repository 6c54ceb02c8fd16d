"""Runs errands, each in a child process of its own."""

import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from packhouse_shared.errors import CancelledError, MachineError, RefusedError
from packhouse_workers.sandbox import folder
from packhouse_workers.sandbox.errand import Errand, Order
from packhouse_workers.sandbox.limits import Limits
from packhouse_workers.sandbox.supervision import supervise
from packhouse_workers.sandbox.support import sandbox_support
from packhouse_workers.sandbox.warm import WarmParent

if TYPE_CHECKING:
    from packhouse_shared.settings.worker import WorkerSettings


class Children:
    """Safe to share between threads. Starts its warm parent when first needed.

    Without `fork`, as on macOS where forking a process that has loaded torch is unsafe,
    each child is a new interpreter that does its own imports.
    `workspace` takes the place of the system's temporary folder, where a killed process would leave files.
    """

    def __init__(
        self,
        settings: "WorkerSettings",
        *,
        confine: bool,
        fork: bool = sys.platform == "linux",
        workspace: Path | None = None,
    ) -> None:
        self._settings = settings
        self._confine = confine
        self._fork = fork
        self._workspace = workspace
        self._lock = threading.Lock()
        self._warm: WarmParent | None = None
        self._closed = False
        self.isolated = confine and sandbox_support().available

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warm_parent(self) -> WarmParent:
        with self._lock:
            if self._closed:
                raise CancelledError("The work was cancelled")
            if self._warm and not self._warm.alive:
                self._warm.close()
                self._warm = None
            self._warm = self._warm or WarmParent(
                confine=self._confine, fresh=not self._fork, workspace=self._workspace
            )
            return self._warm

    def warm(self, modules: Sequence[str]) -> None:
        """Starts importing trusted modules for later errands, and returns at once."""
        self._warm_parent().request(modules)

    def run(
        self,
        errand: Errand,
        *,
        on_progress: Callable[[dict[str, Any]], None],
        on_log: Callable[[str], None],
        cancel: threading.Event,
    ) -> Any:
        """Returns the function's result. The callbacks run on the calling thread."""

        def cancelled() -> bool:
            return cancel.is_set() or self._closed

        if cancel.is_set():
            raise CancelledError("The work was cancelled")
        write = errand.write.resolve()
        try:
            warm = self._warm_parent()
            write.mkdir(parents=True, exist_ok=True)
            known = folder.hazards(write) if self._confine else {}
            scratch = tempfile.mkdtemp(prefix=".scratch-", dir=write)
        except OSError as error:
            raise MachineError(f"A child process could not start: {error}") from error
        order = Order(
            function=errand.function,
            arguments=errand.arguments,
            write=str(write),
            read=[str(path.absolute()) for path in errand.read],
            preload=list(errand.preload),
            then_import=list(errand.then_import),
            scratch=scratch,
            max_file_bytes=self._settings.job_disk,
            confined=self._confine,
            isolated=self.isolated,
        )
        hazard: RefusedError | None = None
        try:
            limits = Limits(self._settings, write)
            result = supervise(warm, order, limits, on_progress, on_log, cancelled)
        finally:
            with suppress(RecursionError):
                shutil.rmtree(scratch, ignore_errors=True)
            if self._confine:  # after a failure too: the caller may read what was written so far
                hazard = folder.remove_hazards(write, known)
        if hazard:
            raise hazard
        return result

    def close(self) -> None:
        """Cancels the errands that are still running."""
        with self._lock:
            self._closed = True
            if self._warm:
                self._warm.close()
