"""Webhooks and their deliveries, for admins."""

from typing import Annotated

from fastapi import Depends, Request, Response

from packhouse.api import webhooks as api
from packhouse.api.auth import require
from packhouse.api.releases import Id
from packhouse.api.service import TheService
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router, redirect
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared.records.access import Caller, Scope

router = page_router()


async def _admin(caller: Visitor) -> Caller:
    require(caller, Scope.ADMIN, "seeing webhooks")
    return caller


Admin = Annotated[Caller, Depends(_admin)]


@router.get("/webhooks")
def list_webhooks(request: Request, caller: Admin, service: TheService) -> Response:
    webhooks = [
        (each, api.list_deliveries(each.id, caller, service, 1).items)
        for each in api.list_webhooks(caller, service).items
    ]
    return page(request, "webhooks.html", webhooks=webhooks)


@router.get("/webhooks/{webhook_id}")
def show_webhook(
    webhook_id: Id, request: Request, caller: Admin, service: TheService, cursor: OptionalId = None
) -> Response:
    webhooks = {each.id: each for each in api.list_webhooks(caller, service).items}
    deliveries = api.list_deliveries(webhook_id, caller, service, PAGE_SIZE, cursor)
    return page(request, "webhook.html", webhook=webhooks[webhook_id], deliveries=deliveries, cursor=cursor)


@router.post("/webhooks/{webhook_id}/deliveries/{delivery_id}/redeliver")
def redeliver(webhook_id: Id, delivery_id: Id, caller: Admin, service: TheService) -> Response:
    api.redeliver(webhook_id, delivery_id, caller, service)
    return redirect(f"/webhooks/{webhook_id}")
