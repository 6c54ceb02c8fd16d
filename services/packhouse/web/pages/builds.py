"""The list of builds, and one build from its first stage to its verdict."""

from typing import Annotated, Literal, get_args

from fastapi import Query, Request, Response
from sqlalchemy import Connection

from packhouse.api.auth import require
from packhouse.api.builds import BuildId, cancel_build, own_build
from packhouse.api.service import TheService
from packhouse.records import browsing
from packhouse.web.build_view import BuildView
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router, redirect
from packhouse.web.pages.trying import MOST_CHARACTERS, kind_taken, triable
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared import rest
from packhouse_shared.config.build import Source
from packhouse_shared.events import Event
from packhouse_shared.records import benchmarks, builds, journal, trials
from packhouse_shared.records.access import Caller, Scope

router = page_router()

_MOST_WORDS = 4
_LOG_LINES = 300


@router.get("/")
async def home() -> Response:
    return redirect("/builds")


@router.get("/builds")
def list_builds(
    request: Request,
    caller: Visitor,
    service: TheService,
    q: Annotated[str, Query(max_length=200)] = "",
    status: rest.Status | Literal[""] = "",
    cursor: OptionalId = None,
) -> Response:
    # A longer search is taken as a name with spaces.
    words = q.split(maxsplit=_MOST_WORDS - 1)
    with service.database.read() as connection:
        found = browsing.search_builds(connection, caller.project, words, status, PAGE_SIZE, cursor)
    return page(
        request,
        "builds.html",
        builds=found,
        q=q,
        status=status,
        statuses=get_args(rest.Status),
        cursor=cursor,
    )


def _stages(connection: Connection, build_id: str) -> dict[str | None, list[Event]]:
    """The latest word of each stage, by target. A note that a job waits ends when it goes on."""
    latest: dict[str | None, dict[str, Event]] = {}
    read = 0
    while entries := journal.read(connection, build_id, "event", read):
        read = entries[-1][0]
        for _, text in entries:
            event = Event.model_validate_json(text)
            stages = latest.setdefault(event.target, {})
            stages.pop("job", None)
            stages[event.stage] = event
    return {target: list(stages.values()) for target, stages in latest.items()}


def _may_rebuild(connection: Connection, caller: Caller, build_id: str) -> bool:
    source = Source.model_construct(**browsing.config_of(connection, build_id).config.get("source", {}))
    return caller.may(Scope.BUILD) and (caller.may(Scope.RUN_CODE) or not source.runs_code)


@router.get("/builds/{build_id}")
def show_build(
    build_id: BuildId, request: Request, caller: Visitor, service: TheService, trial: OptionalId = None
) -> Response:
    with service.database.read() as connection:
        build = own_build(connection, caller, build_id)
        skipped = max(journal.count(connection, build_id, "log") - _LOG_LINES, 0)
        values = {
            "jobs": builds.list_jobs(connection, build_id),
            "may_rebuild": _may_rebuild(connection, caller, build_id),
            "trial": trials.find(connection, caller.project, build_id, trial) if trial else None,
            "triable": [(each, kind_taken(each)) for each in triable(build).values()],
            "most_characters": MOST_CHARACTERS,
            "stages": _stages(connection, build_id),
            "log": [line for _, line in journal.read(connection, build_id, "log", skipped)],
            "benchmarks": benchmarks.page(connection, caller.project, 10, None, build_id=build_id),
        }
    view = build.manifest and BuildView(build.manifest)
    active = build.status in rest.ACTIVE
    return page(request, "build.html", build=build, view=view, active=active, skipped=skipped, **values)


@router.post("/builds/{build_id}/cancel")
def cancel(build_id: BuildId, caller: Visitor, service: TheService) -> Response:
    require(caller, Scope.BUILD, "cancelling")
    return redirect(f"/builds/{cancel_build(build_id, caller, service).id}")
