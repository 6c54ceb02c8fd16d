"""The embedded server's worker: a subprocess that wakes on a byte of input, and stops when its input ends."""

import fcntl
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from packhouse_shared import reconciler
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.logs import log
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings

_RESTART_SECONDS = 1
_STOP_SECONDS = 10


@contextmanager
def sole_server(data_dir: Path) -> Iterator[None]:
    with (data_dir / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another `packhouse serve` is using {data_dir}") from None
        yield


class EmbeddedWorker:
    def __init__(self, settings: ServiceSettings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._lock = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._start()
        supervisor = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        supervisor.start()
        try:
            yield
        finally:
            self._stopping.set()
            with self._lock:
                assert self._process and self._process.stdin
                self._process.stdin.close()
            supervisor.join(_STOP_SECONDS)
            self._process.kill()

    def _start(self) -> None:
        # There is only this worker, so no lease needs waiting for.
        reconciler.recover(self._settings, self._database, no_workers=True)
        with self._lock:
            if self._stopping.is_set():
                return
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "packhouse_workers.queue.embedded"],
                stdin=subprocess.PIPE,
                bufsize=0,
                env=os.environ | {"PACKHOUSE_DATA_DIR": str(self._settings.data_dir)},
                process_group=0,  # Ctrl-C is the server's to handle
            )
            assert self._process.stdin
            os.set_blocking(self._process.stdin.fileno(), False)

    def _supervise(self) -> None:
        while self._process:
            status = self._process.wait()
            if self._stopping.wait(_RESTART_SECONDS):
                return
            log.warning("the worker ended; starting another", status=status)
            with suppress(MachineError, OSError):
                self._start()

    def wake(self, queues: Iterable[str]) -> None:
        with self._lock, suppress(OSError, ValueError):
            if self._process and self._process.stdin:
                self._process.stdin.write(b".")

    def top_up(self, startable: Mapping[str, int]) -> None:
        if startable:
            self.wake(startable)

    def check(self) -> None:
        if self._process is None or self._process.poll() is not None:
            raise MachineError("the embedded worker is not running")
