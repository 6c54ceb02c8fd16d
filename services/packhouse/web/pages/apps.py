"""Apps: what they link, how that changed from build to build, and which builds can load which models."""

from collections.abc import Sequence

from fastapi import Request, Response

from packhouse.api import apps as api
from packhouse.api.service import TheService
from packhouse.operators.check import AppBuild
from packhouse.web.app_grid import grid
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router
from packhouse.web.pages.visitor import Visitor
from packhouse_shared.config.schema import Name
from packhouse_shared.operators.changes import Item, additions
from packhouse_shared.operators.lists import OperatorList

router = page_router()

_MOST_CHANGES = 6


def _changes(
    builds: Sequence[AppBuild], lists: dict[str, OperatorList]
) -> list[tuple[str, str | None, list[Item], list[Item]]]:
    """From each build to the next of its format, and from the last to the app's list. Newest first."""
    changes = []
    for kind, current in lists.items():
        steps: list[tuple[str | None, OperatorList]] = [
            (each.build, each.operators) for each in builds if each.format == kind and each.operators
        ]
        for (earlier, old), (later, new) in zip(steps, [*steps[1:], (None, current)], strict=False):
            changes.append((f"{earlier} ({kind})", later, additions(old, new), additions(new, old)))
    return changes[::-1]


@router.get("/apps")
def list_apps(request: Request, caller: Visitor, service: TheService, cursor: Name | None = None) -> Response:
    return page(request, "apps.html", apps=api.list_apps(caller, service, PAGE_SIZE, cursor), cursor=cursor)


@router.get("/apps/{name}")
def show_app(name: api.Part, request: Request, caller: Visitor, service: TheService) -> Response:
    with api.own_app(service, caller, name) as app:
        shipped, models, linked = app.builds(), app.models(), app.linked()
        loading = grid(service, app, shipped)
    users: dict[str, set[str]] = {}
    for model in models:
        for operator in (each for package in model.packages for each in package.operators):
            users.setdefault(operator, set()).add(model.name)
    return page(
        request,
        "app.html",
        name=name,
        grid=loading,
        lists={kind: each for kind, each in linked.by_format.items() if each.roots},
        backends=linked.backends,
        users=users,
        changes=_changes(shipped[-_MOST_CHANGES:], linked.by_format),
    )
