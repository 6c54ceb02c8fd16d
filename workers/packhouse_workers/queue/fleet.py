"""A fleet's worker: it takes tickets from Celery, and runs one job at a time."""

import math
import os
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from queue import Empty, SimpleQueue

from structlog.contextvars import bound_contextvars

from packhouse_shared import logs, reconciler
from packhouse_shared.dispatch import TASK, CeleryDispatcher
from packhouse_shared.errors import MachineError
from packhouse_shared.records import schema
from packhouse_shared.settings.service import ServiceSettings
from packhouse_workers.queue.worker import Worker

# Celery may take half a minute to find a broker that has come back. Meanwhile jobs are found by asking.
_POLL_SECONDS = 5


def work(settings: ServiceSettings, queues: Collection[str]) -> None:
    logs.configure(settings.log_level)
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    worker = Worker(settings, queues)
    schema.require_current(worker.database)
    dispatcher = CeleryDispatcher(settings)
    turn = threading.Lock()
    ticket_at = time.monotonic()

    def run_next(woken_by: str) -> bool:
        with turn, bound_contextvars(woken_by=woken_by):
            woken = worker.run_next()
        dispatcher.wake(woken or ())
        return woken is not None

    def poll() -> None:
        while not worker.stopping.wait(_POLL_SECONDS):
            # A ticket that waits for its turn shows that Celery is back.
            while time.monotonic() - ticket_at > _POLL_SECONDS and run_next("poll"):
                pass

    @dispatcher.app.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
    def take_ticket(_queue: str) -> None:
        nonlocal ticket_at
        ticket_at = math.inf
        run_next("ticket")
        ticket_at = time.monotonic()

    dispatcher.app.set_default()
    # The solo pool asks for no ticket while it works, so a busy worker never holds one back from an idle one.
    consumer = dispatcher.app.WorkController(
        hostname=f"{os.getpid()}@{worker.name.partition(':')[0]}",
        queues=list(queues),
        pool_cls="solo",
        concurrency=1,
        # Celery's event loop can go deaf for good when Redis restarts during a task.
        use_eventloop=False,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    with worker.running():
        reconciler.start(settings, worker.database, dispatcher, worker.stopping)
        threading.Thread(target=poll, name="poll", daemon=True).start()
        consuming = threading.Thread(target=consumer.start, name="celery", daemon=True)
        consuming.start()
        while not _signalled(signals, 1):
            _show_life(settings)
            if not consuming.is_alive():
                raise MachineError("the Celery consumer stopped")
        worker.stopping.set()
        logs.log.info("draining", seconds=settings.drain_seconds)
        deadline = time.monotonic() + settings.drain_seconds
        while not worker.wait_until_idle(0.1) and time.monotonic() < deadline and signals.empty():
            _show_life(settings)


def _show_life(settings: ServiceSettings) -> None:
    """A worker has no port, so a container's health check looks at this file's age."""
    with suppress(OSError):
        (settings.data_dir / "worker-alive").touch()


def _signalled(signals: SimpleQueue[int], seconds: float) -> bool:
    try:
        return bool(signals.get(timeout=seconds))
    except Empty:
        return False
