"""Wakes workers.

A message is a ticket that says only "this queue has work". The worker that gets one claims the best job from
the records, so order, limits and retries don't depend on the broker, a spare ticket does no harm, and a lost
one is replaced by the reconciler.
"""

import ssl
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from queue import SimpleQueue
from typing import Any, Protocol

from packhouse_shared.errors import MachineError
from packhouse_shared.logs import log
from packhouse_shared.settings.service import ServiceSettings

TASK = "packhouse.work"
# With this many waiting, no worker is idle. The reconciler adds more as they go.
_MAX_TICKETS = 200


class Dispatcher(Protocol):
    def wake(self, queues: Iterable[str]) -> None:
        """One ticket for each. Never blocks and never fails."""

    def top_up(self, startable: Mapping[str, int]) -> None:
        """Sees to it that each queue has a ticket for every job that could start."""

    def check(self) -> None:
        """Raises MachineError if workers can't be reached."""


def celery_app(settings: ServiceSettings) -> Any:
    from celery import Celery

    assert settings.redis_url
    url = settings.redis_url.get_secret_value()
    app = Celery("packhouse", broker=url, set_as_current=False)
    if url.lower().startswith("rediss:"):
        # Told nothing, kombu takes any certificate.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_connect_timeout": 3,
            "socket_timeout": 10,
            "socket_keepalive": True,
            # A lost ticket is replaced, so Redis need not keep a copy of one that was handed out.
            "ack_emulation": False,
        },
    )
    return app


class CeleryDispatcher:
    """Publishes from a thread of its own, so that a request never waits for Redis."""

    def __init__(self, settings: ServiceSettings) -> None:
        import redis

        assert settings.redis_url
        self.app = celery_app(settings)
        self._redis = redis.Redis.from_url(
            settings.redis_url.get_secret_value(), socket_connect_timeout=2, socket_timeout=2
        )
        self._outbox: SimpleQueue[str] = SimpleQueue()
        threading.Thread(target=self._publish, name="dispatch", daemon=True).start()

    def wake(self, queues: Iterable[str]) -> None:
        for queue in queues:
            self._outbox.put(queue)

    def top_up(self, startable: Mapping[str, int]) -> None:
        if self._outbox.empty():
            for queue, jobs in startable.items():
                self.wake([queue] * (min(jobs, _MAX_TICKETS) - self._ask("LLEN", queue)))

    def check(self) -> None:
        self._ask("PING")

    def _ask(self, *command: str) -> int:
        import redis

        try:
            return int(self._redis.execute_command(*command))  # type: ignore[no-untyped-call]
        except redis.RedisError as error:
            raise MachineError(f"the broker is unavailable: {type(error).__name__}") from error

    def _publish(self) -> None:
        while True:
            wanted = self._collect()
            try:
                with self.app.connection_for_write(transport_options={"max_retries": 0}) as connection:
                    producer = self.app.amqp.Producer(connection)
                    while True:
                        for queue, count in wanted.items():
                            for _ in range(min(count, _MAX_TICKETS - self._ask("LLEN", queue))):
                                self.app.send_task(TASK, (queue,), queue=queue, producer=producer)
                        wanted = self._collect()
            except Exception as error:
                log.warning("tickets left to the reconciler", error=type(error).__name__)

    def _collect(self) -> Counter[str]:
        wanted = Counter([self._outbox.get()])
        while not self._outbox.empty():
            wanted[self._outbox.get()] += 1
        return wanted
