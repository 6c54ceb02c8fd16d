"""Release checks and their verdicts."""

from fastapi import Request, Response

from packhouse.api import releases as api
from packhouse.api.service import TheService
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared.config.schema import Name

router = page_router()


@router.get("/releases")
def list_releases(
    request: Request, caller: Visitor, service: TheService, app: Name | None = None, cursor: OptionalId = None
) -> Response:
    found = api.list_releases(caller, service, app, PAGE_SIZE, cursor)
    return page(request, "releases.html", releases=found, app=app, cursor=cursor)


@router.get("/releases/{release_id}")
def show_release(release_id: api.Id, request: Request, caller: Visitor, service: TheService) -> Response:
    return page(request, "release.html", release=api.get_release(release_id, caller, service))
