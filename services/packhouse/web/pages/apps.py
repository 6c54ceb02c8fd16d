"""Apps: what they link, how that changed from build to build, and which builds can load which models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastapi import Request, Response

from packhouse.api import apps as api
from packhouse.api.service import TheService
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router
from packhouse.web.pages.visitor import Visitor
from packhouse_shared.config.schema import Name
from packhouse_shared.operators.app import Selection
from packhouse_shared.operators.changes import Item, additions
from packhouse_shared.operators.check import AppBuild, Verdict, check_all
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.rest import AppModel
from packhouse_shared.records.registry import StoredModel

router = page_router()

_MOST_BUILDS, _MOST_MODELS, _MOST_VERSIONS = 6, 30, 4


@dataclass
class _Row:
    model: AppModel
    version: str
    build_id: str | None
    # One for each app build: that of the package which it comes nearest to loading.
    verdicts: list[Verdict]


def _rows(model: AppModel, stored: StoredModel, builds: Sequence[AppBuild]) -> Iterator[_Row]:
    versions = {}
    for summary in stored.versions(_MOST_VERSIONS, None).items:
        if pinned := stored.pinned(summary.version):
            versions[pinned.version] = (pinned.build_id, [each.requirements() for each in pinned.packages])
    versions[model.version] = (model.build_id, [Needs(**vars(each)) for each in model.packages])
    for version, (build_id, needs) in versions.items():
        best = [
            min(check_all(needs, build), key=lambda each: (len(each.missing), len(each.unchecked)))
            for build in builds
        ]
        yield _Row(model, version, build_id, best)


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


def _lists(linked: Selection) -> dict[str, OperatorList]:
    return {"executorch": linked.executorch, "lite": linked.lite}


@router.get("/apps")
def list_apps(request: Request, caller: Visitor, service: TheService, cursor: Name | None = None) -> Response:
    return page(request, "apps.html", apps=api.list_apps(caller, service, PAGE_SIZE, cursor), cursor=cursor)


@router.get("/apps/{name}")
def show_app(name: api.Part, request: Request, caller: Visitor, service: TheService) -> Response:
    with api.own_app(service, caller, name) as app:
        names, models, linked = app.build_names(), app.models(), app.linked()
        builds = [build for each in names[-_MOST_BUILDS:] for build in app.builds(each)]
        rows = [
            row
            for model in models[:_MOST_MODELS]
            for row in _rows(model, StoredModel(app.connection, caller.project, model.name), builds)
        ]
    users: dict[str, set[str]] = {}
    for model in models:
        for operator in (each for package in model.packages for each in package.operators):
            users.setdefault(operator, set()).add(model.name)
    return page(
        request,
        "app.html",
        name=name,
        builds=builds,
        rows=rows,
        left_out={"build": len(names) - len(builds), "model": max(len(models) - _MOST_MODELS, 0)},
        lists={kind: each for kind, each in _lists(linked).items() if each.operators},
        backends=linked.backends,
        users=users,
        changes=_changes(builds, _lists(linked)),
    )
