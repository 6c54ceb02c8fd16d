"""Watches one child's time, memory and disk. Memory is RSS: a limit on address space breaks torch."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from packhouse_shared.errors import LimitError
from packhouse_shared.units import size_text
from packhouse_workers.sandbox import folder

if TYPE_CHECKING:
    from packhouse_shared.settings.worker import WorkerSettings

_SURVEY_SECONDS = 0.3


def _resident(process: psutil.Process) -> int:
    try:
        # A process whose first thread has ended shows its memory only under the others.
        return process.memory_info().rss or psutil.Process(process.threads()[-1].id).memory_info().rss
    except (psutil.Error, IndexError):
        return 0


def _unlinked_bytes(processes: list[psutil.Process]) -> int:
    """Files that are deleted but still open take disk, and no folder lists them."""
    sizes = {}
    for process in processes:
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{process.pid}/fd"):
                with suppress(OSError):
                    status = os.stat(f"/proc/{process.pid}/fd/{fd}")
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


class Limits:
    def __init__(self, settings: "WorkerSettings", write: Path) -> None:
        self._settings = settings
        self._write = write
        self._disk_before = folder.used_bytes(write)
        self._processes: list[psutil.Process] = []
        self._next_survey = 0.0
        self._was_over = False

    def check(self, keeper: int, started: float) -> None:
        now = time.monotonic()
        if now - started > self._settings.job_seconds:
            limit = f"{self._settings.job_seconds:g} s"
            raise LimitError(f"The model passed the time limit of {limit} (PACKHOUSE_JOB_SECONDS)")
        if now >= self._next_survey:
            with suppress(psutil.Error):
                self._processes = psutil.Process(keeper).children(recursive=True)
            self.check_disk(_unlinked_bytes(self._processes))
            # Surveys of a crowded folder or machine are spaced out, to cost a twentieth of a core.
            self._next_survey = now + min(5, max(_SURVEY_SECONDS, 20 * (time.monotonic() - now)))
        # Between fork and exec a subprocess shows its parent's memory again, so a sum must hold twice.
        sizes = [_resident(process) for process in self._processes]
        over = sum(sizes) > self._settings.job_memory
        if over and (self._was_over or max(sizes) > self._settings.job_memory):
            limit = size_text(self._settings.job_memory)
            raise LimitError(f"The model passed the memory limit of {limit} (PACKHOUSE_JOB_MEMORY)")
        self._was_over = over

    def check_disk(self, unlinked: int = 0) -> None:
        if folder.used_bytes(self._write) + unlinked - self._disk_before > self._settings.job_disk:
            raise self.disk_error()

    def disk_error(self) -> LimitError:
        limit = size_text(self._settings.job_disk)
        return LimitError(f"The model passed the disk limit of {limit} (PACKHOUSE_JOB_DISK)")
