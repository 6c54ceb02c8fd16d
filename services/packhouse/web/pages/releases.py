"""Release checks and their verdicts."""

from fastapi import Request, Response

from packhouse.api import releases as api
from packhouse.api.service import TheService
from packhouse.records import apps, browsing
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router
from packhouse.web.pages.visitor import OptionalId, Visitor
from packhouse_shared.config.schema import Name

router = page_router()


@router.get("/releases")
def list_releases(
    request: Request, caller: Visitor, service: TheService, app: Name | None = None, cursor: OptionalId = None
) -> Response:
    found = api.list_releases(caller, service, app, PAGE_SIZE, cursor)
    with service.database.read() as connection:
        contents = browsing.release_contents(connection, [each.id for each in found.items])
    return page(request, "releases.html", releases=found, contents=contents, app=app, cursor=cursor)


@router.get("/releases/{release_id}")
def show_release(release_id: api.Id, request: Request, caller: Visitor, service: TheService) -> Response:
    release = api.get_release(release_id, caller, service)
    names = {each.model for each in release.verdict.packages} if release.verdict else set()
    with service.database.read() as connection:
        channel, models = browsing.release_contents(connection, [release.id])[release.id]
        # A release's record outlives its app, and the builds of one that was blocked.
        has_app = apps.find(connection, caller.project, release.app) is not None
        built = browsing.built_names(connection, caller.project, names)
    return page(
        request, "release.html", release=release, channel=channel, models=models, has_app=has_app, built=built
    )
