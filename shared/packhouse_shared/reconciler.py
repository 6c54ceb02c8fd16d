"""Makes the queue agree with the records. It runs in every API process and worker; any one is enough."""

import threading
import time

from packhouse_shared.dispatch import Dispatcher
from packhouse_shared.errors import MachineError
from packhouse_shared.logs import log
from packhouse_shared.periodic import repeat
from packhouse_shared.records import jobs, queue, trials
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings

_INTERVAL_SECONDS = 1.0


def start(
    settings: ServiceSettings, database: Database, dispatcher: Dispatcher, stop: threading.Event
) -> None:
    # While the database is away nobody can renew a lease, so live workers get a moment to do so afterwards.
    respite = settings.lease_seconds / 3
    expire_from = time.monotonic() + respite

    def tick() -> None:
        nonlocal expire_from
        try:
            if time.monotonic() >= expire_from:
                recover(settings, database)
            with database.read() as connection:
                startable = trials.startable(connection)
                startable.update(queue.startable(connection, settings.project_job_limit))
        except MachineError:
            expire_from = time.monotonic() + respite
            raise
        dispatcher.top_up(startable)

    repeat("reconcile", tick, _INTERVAL_SECONDS, stop)


def recover(settings: ServiceSettings, database: Database, *, no_workers: bool = False) -> None:
    """Takes jobs back from lost workers, and ends those that no worker came for."""
    with database.read() as connection:
        overdue = jobs.overdue(connection, settings, no_workers)
    for job in overdue:
        with database.write() as connection:
            if jobs.expire(connection, settings, job, no_workers):
                log.warning("job overdue", build_id=job.build_id, target=job.target, was=job.status)
