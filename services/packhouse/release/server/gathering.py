"""Reads from the records and the store what a verdict or a delivery needs."""

from functools import cache, lru_cache, partial

from sqlalchemy import Connection

from packhouse.operators.check import AppBuild, Verdict
from packhouse.records import apps, releases
from packhouse.records.registry import StoredModel
from packhouse.release.facts import BuiltModel, Facts, Records, failures_of
from packhouse.release.loading import first_usable
from packhouse.release.pinned import PinnedModel, PinnedPackage
from packhouse.release.policy import ModelChecks
from packhouse.release.rest import ReleaseRequest
from packhouse_shared.errors import InputError
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.records import benchmarks, blobs, builds
from packhouse_shared.records.database import Database
from packhouse_shared.rest import Build
from packhouse_shared.store import Key, Store
from packhouse_shared.text import decode


@lru_cache(maxsize=1024)
def _operator_list(database: Database, store: Store, project: str, sha256: str) -> OperatorList:
    return parse_list(decode(b"".join(blobs.read(database, store, Key(project, sha256))), sha256), sha256)


def pin_build(connection: Connection, database: Database, store: Store, build: Build) -> PinnedModel:
    if build.status != "succeeded" or not build.manifest:
        raise InputError(f"the build's status is {build.status}; only one that succeeded can ship")
    known = StoredModel(connection, build.project, build.name).pinned(build.version)
    if known and known.build_id == build.id:
        return known
    files = {artifact.path: artifact for artifact in builds.artifacts(connection, build.id)}
    return PinnedModel.of(
        build.manifest, files, partial(_operator_list, database, store, build.project), build.id
    )


def _built(
    connection: Connection, database: Database, store: Store, build: Build, checks: ModelChecks
) -> BuiltModel:
    if build.status == "succeeded":
        pinned = pin_build(connection, database, store, build)
        pinned = pinned.model_copy(update={"build_id": releases.first_alike(connection, build.id)})
        return BuiltModel(build.name, build.version, checks, pinned, manifest=build.manifest)
    failures = failures_of(build.manifest) if build.manifest else []
    cause = str(build.error.to_exception()) if build.error else f"its build was {build.status}"
    return BuiltModel(build.name, build.version, checks, None, failures or [cause], build.manifest)


def offer(
    model: StoredModel, channel: str, app: str, build: AppBuild, but: str | None = None
) -> tuple[PinnedModel, PinnedPackage, Verdict] | None:
    """The newest version on the channel that the app build can load and call."""
    versions = (each for each in model.on_channel(channel) if each.version != but)
    return first_usable(versions, build, model.bundled_in(app, build.build))


def gather(
    connection: Connection,
    database: Database,
    store: Store,
    project: str,
    request: ReleaseRequest,
    ended: list[Build],
) -> Facts:
    """The facts read through `connection`, which must stay open while they are judged."""

    def served(build: AppBuild, name: str, but: str) -> PinnedModel | None:
        found = offer(StoredModel(connection, project, name), request.channel, request.app, build, but)
        return found[0] if found else None

    app = apps.find(connection, project, request.app)
    records = Records(
        shipped=app.builds() if app else None,
        registered=lambda name, version: StoredModel(connection, project, name).pinned(version),
        rolled_back=lambda name, version: StoredModel(connection, project, name).rolled_back(
            version, request.channel
        ),
        served=served,
        results=cache(partial(benchmarks.package_results, connection, project)),
    )
    models = [
        _built(connection, database, store, build, model.checks)
        for build, model in zip(ended, request.models, strict=True)
    ]
    return Facts(
        request, models, releases.last_published(connection, project, request.app, request.channel), records
    )
