"""The project's share of the queue, and its runners."""

from fastapi import Request, Response

from packhouse.api.runners import list_runners
from packhouse.api.service import TheService
from packhouse.web.pages.frame import page, page_router
from packhouse.web.pages.visitor import Visitor
from packhouse_shared.records import browsing
from packhouse_shared.records.queue import QUEUES

router = page_router()

_LISTED = 25


@router.get("/runners")
def show_runners(request: Request, caller: Visitor, service: TheService) -> Response:
    with service.database.read() as connection:
        depths = {(row.queue, row.status): row for row in browsing.queue_depths(connection, caller.project)}
        running = browsing.next_jobs(connection, caller.project, "running", _LISTED)
        queued = browsing.next_jobs(connection, caller.project, "queued", _LISTED)
    runners = list_runners(caller, service).items
    return page(
        request, "runners.html", queues=QUEUES, depths=depths, jobs=[*running, *queued], runners=runners
    )
