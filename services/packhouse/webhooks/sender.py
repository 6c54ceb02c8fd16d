"""Works through the outbox. Each webhook has one sender at a time, so a slow receiver holds up no other."""

import random
import threading
import time
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPException

from standardwebhooks.webhooks import Webhook as Signer

from packhouse.webhooks import bodies, transport
from packhouse.webhooks.guard import Guard
from packhouse_shared.errors import MachineError
from packhouse_shared.logs import log
from packhouse_shared.records import outbox
from packhouse_shared.records.database import Database, Record
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.webhooks import Attempt, Message, NewWebhook

_LEASE_MARGIN_SECONDS = 2
_LOG_SECONDS = 30 * 24 * 3600
_FORGET_EVERY_SECONDS = 3600


class Sender:
    def __init__(self, settings: ServiceSettings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._guard = Guard(settings.webhook_networks)
        self._threads: dict[str, threading.Thread] = {}
        self._forget_at = time.monotonic() + _FORGET_EVERY_SECONDS

    def tick(self) -> None:
        self._threads = {name: thread for name, thread in self._threads.items() if thread.is_alive()}
        with self._database.read() as connection:
            owed = outbox.owed(connection)
        for webhook_id in owed:
            if webhook_id not in self._threads and len(self._threads) < self._settings.webhook_senders:
                self._threads[webhook_id] = threading.Thread(
                    target=self._drain, args=[webhook_id], daemon=True
                )
                self._threads[webhook_id].start()
        if time.monotonic() > self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_EVERY_SECONDS
            with self._database.write() as connection:
                outbox.forget(connection, _LOG_SECONDS)

    def _drain(self, webhook_id: str) -> None:
        """Gives way to other webhooks after a failure, or once it has had its turn."""
        until = time.monotonic() + self._settings.webhook_timeout_seconds
        try:
            while self._send_one(webhook_id) and time.monotonic() < until:
                pass
        except MachineError as error:
            log.warning("can't send webhooks", error=error.message)

    def _send_one(self, webhook_id: str) -> bool:
        with self._database.write() as connection:
            lease = self._settings.webhook_timeout_seconds + _LEASE_MARGIN_SECONDS
            claimed = outbox.claim(connection, webhook_id, lease)
        if claimed is None:
            return False
        delivery, webhook = claimed
        attempt = self._attempt(delivery, webhook)
        gone = attempt.status == HTTPStatus.GONE
        pauses = self._settings.webhook_retry_seconds[delivery.failures :]
        retry_in = pauses[0] * random.uniform(1, 1.1) if pauses and not gone else None
        with self._database.write() as connection:
            if gone:
                outbox.set_enabled(connection, webhook_id, False)
            outbox.settle(connection, delivery, attempt, retry_in)
        log.info("webhook sent", delivery_id=delivery.id, status=attempt.status, error=attempt.error)
        return attempt.succeeded

    def _attempt(self, delivery: Record, webhook: Record) -> Attempt:
        spec, now, start = NewWebhook.model_validate(webhook.spec), datetime.now(UTC), time.monotonic()
        body, headers = bodies.render(spec, Message.model_validate(delivery.message))
        headers |= {
            "Content-Type": "application/json",
            "User-Agent": "packhouse",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Signer(webhook.secret).sign(delivery.id, now, body.decode()),
        }
        status = error = None
        try:
            status = transport.post(
                self._guard, spec.url, body, headers, self._settings.webhook_timeout_seconds
            )
        except HTTPException:
            error = "the receiver gave no HTTP answer"
        except (OSError, UnicodeError) as failure:
            error = str(failure)[:300] or type(failure).__name__
        return Attempt(at=now, status=status, error=error, seconds=round(time.monotonic() - start, 3))
