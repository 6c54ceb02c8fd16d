"""The embedded server's worker. A byte on stdin says that there may be work; the end of stdin says stop."""

import os
import sys
import threading

from packhouse_shared import logs
from packhouse_shared.errors import PackhouseError
from packhouse_shared.records.queue import QUEUES
from packhouse_shared.settings.service import ServiceSettings
from packhouse_workers.queue.worker import Worker


def _claim_loop(worker: Worker, own: threading.Event, bells: list[threading.Event]) -> None:
    while not worker.stopping.is_set():
        own.clear()
        woken = worker.run_next()
        if woken is None:
            own.wait()
        elif woken:
            _ring(bells)


def _ring(bells: list[threading.Event]) -> None:
    for bell in bells:
        bell.set()


def main() -> None:
    settings = ServiceSettings()
    logs.configure(settings.log_level)
    worker = Worker(settings, QUEUES)
    bells = [threading.Event() for _ in range(settings.embedded_jobs)]
    with worker.running():
        for bell in bells:
            threading.Thread(target=_claim_loop, args=(worker, bell, bells), daemon=True).start()
        while os.read(sys.stdin.fileno(), 65536):
            _ring(bells)


if __name__ == "__main__":
    try:
        main()
    except PackhouseError as error:
        sys.exit(f"error: {error}")
