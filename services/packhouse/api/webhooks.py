"""Outgoing webhooks, their delivery log and redelivery."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter, HTTPException
from sqlalchemy import Connection

from packhouse.api.auth import Admin
from packhouse.api.builds import IdCursor, IdempotencyKey, Limit
from packhouse.api.releases import Id
from packhouse.api.service import Service, TheService
from packhouse_shared.records import outbox
from packhouse_shared.records.access import Caller
from packhouse_shared.rest import Page
from packhouse_shared.webhooks import CreatedWebhook, Delivery, NewWebhook, Webhook

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"])


@contextmanager
def owning(service: Service, caller: Caller, webhook_id: str, *, write: bool = True) -> Iterator[Connection]:
    with (service.database.write if write else service.database.read)() as connection:
        if not outbox.listed(connection, caller.project, webhook_id):
            raise HTTPException(404, "this project has no such webhook")
        yield connection


@router.post("", status_code=201)
def create_webhook(
    new: NewWebhook, caller: Admin, service: TheService, idempotency_key: IdempotencyKey = None
) -> CreatedWebhook:
    with service.database.write() as connection:
        row = outbox.create(connection, caller.project, new, idempotency_key)
    return CreatedWebhook(secret=row.secret, **dict(outbox.describe(row)))


@router.get("")
def list_webhooks(caller: Admin, service: TheService) -> Page[Webhook]:
    with service.database.read() as connection:
        return Page(items=[outbox.describe(row) for row in outbox.listed(connection, caller.project)])


@router.delete("/{webhook_id}", status_code=204)
def delete_webhook(webhook_id: Id, caller: Admin, service: TheService) -> None:
    with owning(service, caller, webhook_id) as connection:
        outbox.remove(connection, webhook_id)


@router.post("/{webhook_id}/ping", status_code=202)
def ping_webhook(webhook_id: Id, caller: Admin, service: TheService) -> Delivery:
    """Queues a `ping`. It also switches on a webhook that a 410 switched off, as a redelivery does."""
    with owning(service, caller, webhook_id) as connection:
        outbox.set_enabled(connection, webhook_id, True)
        return outbox.enqueue(connection, webhook_id, "ping", {"id": webhook_id})


@router.get("/{webhook_id}/deliveries")
def list_deliveries(
    webhook_id: Id,
    caller: Admin,
    service: TheService,
    limit: Limit = 50,
    cursor: IdCursor = None,
    failing: bool = False,
) -> Page[Delivery]:
    """Newest first, for 30 days. `failing` keeps those that were given up or wait for another try."""
    with owning(service, caller, webhook_id, write=False) as connection:
        return outbox.page(connection, webhook_id, limit, cursor, failing)


@router.post("/{webhook_id}/deliveries/{delivery_id}/redeliver", status_code=202)
def redeliver(webhook_id: Id, delivery_id: Id, caller: Admin, service: TheService) -> Delivery:
    """Sends it under the same `webhook-id`, with a full set of retries, unless it is on its way."""
    with owning(service, caller, webhook_id) as connection:
        outbox.set_enabled(connection, webhook_id, True)
        if delivery := outbox.requeue(connection, webhook_id, delivery_id):
            return delivery
        raise HTTPException(404, "this webhook has no such delivery")
