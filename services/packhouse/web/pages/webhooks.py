"""Webhooks and their deliveries, for admins."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request, Response

from packhouse.api import webhooks as api
from packhouse.api.auth import require
from packhouse.api.releases import Id
from packhouse.api.service import TheService
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router, redirect
from packhouse.web.pages.visitor import Form, OptionalId, Visitor
from packhouse_shared.records import outbox
from packhouse_shared.records.access import Caller, Scope

router = page_router()


async def _admin(caller: Visitor) -> Caller:
    require(caller, Scope.ADMIN, "seeing webhooks")
    return caller


Admin = Annotated[Caller, Depends(_admin)]


@router.get("/webhooks")
def list_webhooks(request: Request, caller: Admin, service: TheService) -> Response:
    with service.database.read() as connection:
        webhooks = [
            (each, outbox.count_failing(connection, each.id), outbox.page(connection, each.id, 1, None).items)
            for each in map(outbox.describe, outbox.listed(connection, caller.project))
        ]
    return page(request, "webhooks.html", webhooks=webhooks)


@router.get("/webhooks/{webhook_id}")
def show_webhook(
    webhook_id: Id,
    request: Request,
    caller: Admin,
    service: TheService,
    cursor: OptionalId = None,
    failing: bool = False,
    sent: OptionalId = None,
) -> Response:
    with api.owning(service, caller, webhook_id, write=False) as connection:
        values = {
            "webhook": outbox.describe(outbox.listed(connection, caller.project, webhook_id)[0]),
            "deliveries": outbox.page(connection, webhook_id, PAGE_SIZE, cursor, failing, sent or ""),
            "failures": outbox.count_failing(connection, webhook_id),
        }
    return page(request, "webhook.html", cursor=cursor, failing=failing, **values)


@router.post("/webhooks/{webhook_id}/deliveries/{delivery_id}/redeliver")
def redeliver(
    webhook_id: Id,
    delivery_id: Id,
    caller: Admin,
    service: TheService,
    form: Form,
    cursor: OptionalId = None,
    failing: bool = False,
) -> Response:
    with api.owning(service, caller, webhook_id) as connection:
        outbox.set_enabled(connection, webhook_id, True)
        if not outbox.requeue(connection, webhook_id, delivery_id, form.get("seen")):
            raise HTTPException(404, "this webhook has no such delivery")
    place = {"cursor": cursor, "failing": failing, "sent": failing and delivery_id}
    query = urlencode({key: value for key, value in place.items() if value})
    return redirect(f"/webhooks/{webhook_id}{'?' * bool(query)}{query}#delivery-{delivery_id}")
