"""Release checks, and what a client needs around one: builds to reuse, pinned files and the signing key."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from packhouse.api.auth import Builder, Reader, require
from packhouse.api.background import decider
from packhouse.api.blobs import Hash
from packhouse.api.builds import IdCursor, IdempotencyKey, Limit
from packhouse.api.ranges import RESUMABLE, RangeHeader, resumable
from packhouse.api.service import Service, TheService
from packhouse.records import registry, releases
from packhouse.release import rest
from packhouse.release.plan import PlacedBuild
from packhouse.release.provenance import describe_key
from packhouse.release.server.signing import signing_key
from packhouse_shared.config.schema import Name
from packhouse_shared.records import blobs
from packhouse_shared.records.access import Scope
from packhouse_shared.rest import Page
from packhouse_shared.store import Key

router = APIRouter(prefix="/v1", tags=["releases"])

Id = Annotated[str, Path(max_length=64)]


def check_lists(request: rest.ReleaseRequest) -> None:
    """A damaged operator list is the request's fault, and is refused before any wait."""
    for build in (*request.candidate, *request.shipped):
        PlacedBuild.of(build)


def start_release(
    service: Service, project: str, request: rest.ReleaseRequest, by: str, key: str | None
) -> tuple[rest.Release, bool]:
    with service.database.write() as connection:
        release_id, new = releases.create(connection, project, request, by, key or None)
    if new:
        decider(service).advance(release_id)
    return _own_release(service, project, release_id), new


def _own_release(service: Service, project: str, release_id: str) -> rest.Release:
    with service.database.read() as connection:
        if release := releases.find(connection, project, release_id):
            return release
    raise HTTPException(404, "this project has no such release")


@router.post(
    "/releases",
    status_code=201,
    responses={200: {"model": rest.Release, "description": "This Idempotency-Key was used before."}},
)
def create_release(
    request: rest.ReleaseRequest,
    response: Response,
    caller: Builder,
    service: TheService,
    idempotency_key: IdempotencyKey = None,
) -> rest.Release:
    """It may have to wait for builds or runners. `publish` needs the `release` scope."""
    if request.publish:
        require(caller, Scope.RELEASE, "publishing")
    check_lists(request)
    with service.database.read() as connection:
        by = registry.actor(connection, caller)
    release, new = start_release(service, caller.project, request, by, idempotency_key)
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"/v1/releases/{release.id}"
    return release


@router.get("/releases")
def list_releases(
    caller: Reader, service: TheService, app: Name | None = None, limit: Limit = 50, cursor: IdCursor = None
) -> Page[rest.ReleaseSummary]:
    """Newest first."""
    with service.database.read() as connection:
        return releases.page(connection, caller.project, limit, cursor, app)


@router.get("/releases/{release_id}")
def get_release(release_id: Id, caller: Reader, service: TheService) -> rest.Release:
    return _own_release(service, caller.project, release_id)


@router.post("/release-builds")
def find_reusable_builds(query: rest.BuildQuery, caller: Reader, service: TheService) -> rest.FoundBuilds:
    """For each submission, a build that has succeeded on the same config and files, if there is one."""
    with service.database.read() as connection:
        found = [releases.reusable_build(connection, caller.project, each) for each in query.submissions]
    return rest.FoundBuilds(build_ids=found)


@router.get("/release-files/{sha256}", **RESUMABLE)
def get_release_file(
    sha256: Hash, caller: Reader, service: TheService, wanted: RangeHeader = None
) -> Response:
    """A file that a lock pins."""
    key = Key(caller.project, sha256)
    with service.database.read() as connection:
        size = blobs.size(connection, key)
    if size is None:
        raise HTTPException(404, f"this project has no file with the hash {sha256}")
    return resumable(service, key, size, wanted)


@router.get("/release-key")
def get_release_key(_: Reader, service: TheService) -> rest.PublicKey:
    """The public half of the key that signs provenance."""
    return describe_key(signing_key(service.settings, service.database).public_key())
