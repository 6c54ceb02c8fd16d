"""Webhooks and what is owed to them. A message is queued in the transaction that makes it true."""

import base64
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from packhouse_shared.errors import InputError
from packhouse_shared.records import paging
from packhouse_shared.records.database import NOW, Record, upsert
from packhouse_shared.records.ids import keyed_id, new_id
from packhouse_shared.records.tables import builds, deliveries, webhooks
from packhouse_shared.rest import Page
from packhouse_shared.webhooks import Attempt, Delivery, Message, NewWebhook, Webhook

MAX_WEBHOOKS = 50
_MOST_ATTEMPTS_KEPT = 50

# Locked, so that a webhook which is removed meanwhile can't fail the transaction that has news for it.
_LISTENING = (
    select(webhooks.c.id, webhooks.c.spec)
    .where(webhooks.c.enabled)
    .with_for_update(read=True, key_share=True, of=webhooks)
)
_OF_PROJECT = _LISTENING.where(webhooks.c.project == bindparam("owner"))
_OF_BUILD = _LISTENING.add_columns(builds.c.name, builds.c.version).where(
    webhooks.c.project == builds.c.project, builds.c.id == bindparam("build")
)


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def create(connection: Connection, project: str, new: NewWebhook, idempotency_key: str | None) -> Record:
    webhook_id, spec = keyed_id(project, idempotency_key), new.model_dump()
    others = select(func.count()).where(webhooks.c.project == project, webhooks.c.id != webhook_id)
    if (connection.scalar(others) or 0) >= MAX_WEBHOOKS:
        raise InputError(f"a project can have at most {MAX_WEBHOOKS} webhooks")
    values = {"id": webhook_id, "project": project, "spec": spec, "secret": new_secret(), "enabled": True}
    connection.execute(upsert(connection, webhooks).values(created_at=NOW, **values).on_conflict_do_nothing())
    row = connection.execute(select(webhooks).filter_by(id=webhook_id)).one()
    if row.spec != spec:
        raise InputError("this Idempotency-Key was used for a different webhook")
    return row


def describe(row: Record) -> Webhook:
    url = urlsplit(row.spec["url"])
    return Webhook.model_validate({**row.spec, **row._mapping, "origin": f"{url.scheme}://{url.netloc}"})


def listed(connection: Connection, project: str, webhook_id: str | None = None) -> Sequence[Record]:
    query = select(webhooks).filter_by(project=project).order_by(webhooks.c.created_at)
    return connection.execute(query if webhook_id is None else query.filter_by(id=webhook_id)).all()


def remove(connection: Connection, webhook_id: str) -> None:
    connection.execute(delete(webhooks).filter_by(id=webhook_id))


def set_enabled(connection: Connection, webhook_id: str, enabled: bool) -> None:
    connection.execute(update(webhooks).filter_by(id=webhook_id).values(enabled=enabled))
    if not enabled:
        owed = update(deliveries).filter_by(webhook_id=webhook_id, status="pending")
        connection.execute(owed.values(status="failed", due_at=None))


def enqueue(connection: Connection, webhook_id: str, event: str, data: dict[str, Any]) -> Delivery:
    message = Message(type=event, timestamp=datetime.now(UTC), data=data).model_dump(mode="json")
    values = {"id": new_id(), "webhook_id": webhook_id, "message": message, "status": "pending"}
    new = insert(deliveries).values(attempts=[], failures=0, claim=0, due_at=NOW, created_at=NOW, **values)
    return Delivery.model_validate(connection.execute(new.returning(deliveries)).mappings().one())


def emit(connection: Connection, project: str, event: str, **data: Any) -> None:
    for row in connection.execute(_OF_PROJECT, {"owner": project}).all():
        if event in row.spec["events"]:
            enqueue(connection, row.id, event, data)


def build_ended(connection: Connection, build_id: str, status: str) -> None:
    for row in connection.execute(_OF_BUILD, {"build": build_id}).all():
        if (event := f"build.{status}") in row.spec["events"]:
            enqueue(connection, row.id, event, {"id": build_id, "name": row.name, "version": row.version})


# It was given up, or waits for another try.
_FAILING = (deliveries.c.status == "failed") | (
    (deliveries.c.status == "pending") & (deliveries.c.failures > 0)
)


def page(
    connection: Connection,
    webhook_id: str,
    limit: int,
    cursor: str | None,
    failing: bool = False,
    also: str = "",
) -> Page[Delivery]:
    """Newest first. The delivery `also` is listed even if it is no longer failing."""
    query = select(deliveries).filter_by(webhook_id=webhook_id)
    if failing:
        query = query.where(_FAILING | (deliveries.c.id == also))
    return paging.page(connection, query, deliveries.c.id, limit, cursor, Delivery.model_validate)


def count_failing(connection: Connection, webhook_id: str) -> int:
    return connection.scalar(select(func.count()).where(deliveries.c.webhook_id == webhook_id, _FAILING)) or 0


def requeue(
    connection: Connection, webhook_id: str, delivery_id: str, seen: str | None = None
) -> Delivery | None:
    """Changes nothing if it is on its way, or was tried after the attempt that the asker has `seen`."""
    this = select(deliveries).filter_by(webhook_id=webhook_id, id=delivery_id)
    row = connection.execute(this.with_for_update()).mappings().first()
    if row is None:
        return None
    delivery = Delivery.model_validate(row)
    if delivery.on_its_way or seen not in (None, delivery.last_tried):
        return delivery
    again = update(deliveries).filter_by(id=delivery_id)
    again = again.values(status="pending", failures=0, claim=deliveries.c.claim + 1, due_at=NOW)
    return Delivery.model_validate(connection.execute(again.returning(deliveries)).mappings().one())


def owed(connection: Connection) -> Sequence[str]:
    """The webhooks that have a delivery due, the longest waiting first."""
    query = (
        select(deliveries.c.webhook_id).where(deliveries.c.due_at <= NOW).group_by(deliveries.c.webhook_id)
    )
    return connection.scalars(query.order_by(func.min(deliveries.c.due_at))).all()


def claim(connection: Connection, webhook_id: str, lease_seconds: float) -> tuple[Record, Record] | None:
    """The webhook's oldest due delivery, and the webhook. It is due again if the lease runs out."""
    due = select(deliveries.c.id).where(deliveries.c.webhook_id == webhook_id, deliveries.c.due_at <= NOW)
    oldest = connection.scalar(due.order_by(deliveries.c.id).limit(1).with_for_update(skip_locked=True))
    if oldest is None:
        return None
    taking = (
        update(deliveries)
        .filter_by(id=oldest)
        .values(claim=deliveries.c.claim + 1, due_at=NOW + lease_seconds)
    )
    delivery = connection.execute(taking.returning(deliveries)).one()
    return delivery, connection.execute(select(webhooks).filter_by(id=webhook_id)).one()


def settle(connection: Connection, claimed: Record, attempt: Attempt, retry_in: float | None) -> None:
    """Logs the attempt. With no `retry_in`, the delivery ends."""
    this = deliveries.c.id == claimed.id
    row = connection.execute(select(deliveries).where(this).with_for_update()).first()
    if row is None:
        return
    values: dict[str, Any] = {
        "attempts": [*row.attempts, attempt.model_dump(mode="json")][-_MOST_ATTEMPTS_KEPT:]
    }
    if row.claim == claimed.claim and attempt.succeeded:
        values |= {"status": "delivered", "due_at": None}
    elif row.claim == claimed.claim and row.status == "pending":
        values |= {"status": "failed", "due_at": None} if retry_in is None else {"due_at": NOW + retry_in}
        values["failures"] = row.failures + 1
    connection.execute(update(deliveries).where(this).values(**values))


def forget(connection: Connection, older_than_seconds: float) -> None:
    old = deliveries.c.created_at < NOW - older_than_seconds
    connection.execute(delete(deliveries).where(old, deliveries.c.due_at.is_(None)))
