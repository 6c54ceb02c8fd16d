"""Which of an app's shipped builds can load which versions of its models."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packhouse.api.service import Service
from packhouse.operators.check import AppBuild, Verdict, check_all
from packhouse.operators.rest import AppModel
from packhouse.records import browsing
from packhouse.records.apps import StoredApp
from packhouse.records.registry import StoredModel
from packhouse.release.server.gathering import pin_build
from packhouse.web.versions import version_builds
from packhouse_shared.errors import PackhouseError
from packhouse_shared.operators.needs import Needs
from packhouse_shared.records import builds

_NEWEST_BUILDS, _MOST_OLDER_BUILDS, _LATEST_VERSIONS = 6, 18, 4


@dataclass
class Row:
    name: str
    version: str
    build_id: str | None
    in_production: bool
    # By app build: that of the package which it comes nearest to loading. Empty if they can't be read.
    verdicts: dict[str, Verdict]


@dataclass
class Grid:
    rows: list[Row]
    # The newest builds, and older ones that can't load something.
    columns: list[AppBuild]
    # The names of all that can't load a model in production.
    failing: list[str]
    hidden_good: int
    hidden_failing: int


def _nearest(needs: list[Needs], build: AppBuild) -> Verdict:
    return min(
        check_all(needs, build), key=lambda each: (not each.loads, len(each.missing), len(each.unchecked))
    )


def _rows(service: Service, app: StoredApp, model: AppModel, shipped: Sequence[AppBuild]) -> Iterator[Row]:
    connection, project = app.connection, app.row.project
    # An app may know a model by another name than its config's.
    name = browsing.summaries(connection, [model.build_id])[0].name if model.build_id else model.name
    versions = version_builds(StoredModel(connection, project, name), _LATEST_VERSIONS, [model.version])
    for version, build_id in reversed((versions | {model.version: model.build_id}).items()):
        needs = [Needs(**vars(each)) for each in model.packages] if version == model.version else []
        if not needs and build_id and (build := builds.find(connection, project, build_id)):
            with suppress(PackhouseError):
                pinned = pin_build(connection, service.database, service.store, build)
                needs = [each.requirements() for each in pinned.packages]
        verdicts = {each.build: _nearest(needs, each) for each in shipped if needs}
        yield Row(model.name, version, build_id, version == model.version, verdicts)


def _failing(rows: Sequence[Row]) -> set[str]:
    return {build for row in rows for build, verdict in row.verdicts.items() if not verdict.loads}


def grid(service: Service, app: StoredApp, shipped: Sequence[AppBuild]) -> Grid:
    rows = [row for model in app.models() for row in _rows(service, app, model, shipped)]
    now, ever = _failing([row for row in rows if row.in_production]), _failing(rows)
    older = [each.build for each in shipped[:-_NEWEST_BUILDS]]
    urgent = sorted((name for name in older if name in ever), key=lambda name: name not in now)
    hidden = set(older) - set(urgent[:_MOST_OLDER_BUILDS])
    return Grid(
        rows,
        [each for each in shipped if each.build not in hidden],
        [each.build for each in shipped if each.build in now],
        len(hidden - ever),
        len(hidden & ever),
    )
