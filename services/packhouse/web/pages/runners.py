"""The project's share of the queue, and its runners."""

from operator import attrgetter

from fastapi import Request, Response

from packhouse.api.service import TheService
from packhouse.records import browsing, runners
from packhouse.web.pages.frame import page, page_router
from packhouse.web.pages.visitor import Visitor
from packhouse_shared.records import benchmarks
from packhouse_shared.records.queue import QUEUES
from packhouse_shared.rest import ACTIVE

router = page_router()

_LISTED = 25


@router.get("/runners")
def show_runners(request: Request, caller: Visitor, service: TheService) -> Response:
    with service.database.read() as connection:
        depths = {(row.queue, row.status): row for row in browsing.queue_depths(connection, caller.project)}
        running = browsing.next_jobs(connection, caller.project, "running", _LISTED)
        queued = browsing.next_jobs(connection, caller.project, "queued", _LISTED)
        known = runners.listed(connection, caller.project, service.settings.lease_seconds)
        rows = (
            row
            for status in ACTIVE
            for row in benchmarks.page(connection, caller.project, None, None, status=status)
        )
        unfinished = sorted(
            (benchmarks.summarize(connection, row, known) for row in rows), key=attrgetter("id")
        )
    # One that began is waiting again once no attached runner can do the rest.
    waiting = [each for each in unfinished if each.waiting or each.status == "queued"]
    return page(
        request,
        "runners.html",
        queues=QUEUES,
        depths=depths,
        jobs=[*running, *queued],
        benchmarks=unfinished,
        waiting=waiting,
        runners=known,
    )
