"""Submitting builds, and what became of them."""

import hashlib
import json
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Path, Query, Request, Response
from sqlalchemy import Connection

from packhouse.api.auth import Builder, Reader, require
from packhouse.api.blobs import DOWNLOAD, DOWNLOAD_HEADERS, download
from packhouse.api.service import Service, TheService
from packhouse.records.submission import Request as BuildRequest
from packhouse.records.submission import Submitted
from packhouse_shared import rest
from packhouse_shared.config import parse_submitted
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.logs import log
from packhouse_shared.records import builds
from packhouse_shared.records.access import Caller, Scope
from packhouse_shared.records.queue import CAPTURE_QUEUE
from packhouse_shared.store import Key

router = APIRouter(prefix="/v1/builds", tags=["builds"])

BuildId = Annotated[str, Path(max_length=64)]
Limit = Annotated[int, Query(ge=1, le=500)]
IdCursor = Annotated[str | None, Query(pattern=builds.ID_PATTERN)]
IdempotencyKey = Annotated[str | None, Header(max_length=255)]


def own_build(connection: Connection, caller: Caller, build_id: str) -> rest.Build:
    """Another project's build looks like none at all."""
    build = builds.find(connection, caller.project, build_id)
    if build is None:
        raise HTTPException(404, "this project has no such build")
    return build


def _reply(build: rest.Build, status: int = 200, **headers: str) -> Response:
    """FastAPI would check the model again, on another thread."""
    return Response(build.model_dump_json(), status, headers, "application/json")


@router.post(
    "",
    status_code=201,
    response_model=rest.Build,
    responses={200: {"model": rest.Build, "description": "The same build was submitted before."}},
)
async def submit_build(
    submission: rest.Submission,
    request: Request,
    caller: Builder,
    service: TheService,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A source that can run code also needs the `run-code` scope, and the top priority needs `release`."""
    # As in a config file, `1.10` means the text as typed.
    as_typed: Any = json.loads(await request.body(), parse_float=str)["config"]
    config = parse_submitted(as_typed, submission.files)
    wanted = BuildRequest(
        caller.project, config, submission.files, submission.priority, idempotency_key, submission.config_text
    )
    submitted = await accept(service, caller, wanted)
    build = submitted.build
    return _reply(build, 201 if submitted.new else 200, Location=f"{router.prefix}/{build.id}")


async def accept(service: Service, caller: Caller, wanted: BuildRequest) -> Submitted:
    if wanted.config.source.runs_code:
        require(caller, Scope.RUN_CODE, "a `python` or `file` source can run code, so it")
    if wanted.priority is rest.Priority.RELEASE:
        require(caller, Scope.RELEASE, "the release priority")
    submitted = await service.intake.record(wanted)
    build = submitted.build
    if submitted.new:
        service.dispatcher.wake([CAPTURE_QUEUE])
        log.info("build accepted", build_id=build.id, project=build.project, name=build.name, token=caller.id)
    return submitted


@router.get("")
def list_builds(
    caller: Reader,
    service: TheService,
    status: rest.Status | None = None,
    name: str | None = None,
    limit: Limit = 50,
    cursor: IdCursor = None,
) -> rest.Page[rest.BuildSummary]:
    """Newest first."""
    with service.database.read() as connection:
        return builds.page(connection, caller.project, limit, cursor, status=status, name=name)


@router.get("/{build_id}", response_model=rest.Build)
def get_build(build_id: BuildId, caller: Reader, service: TheService) -> Response:
    with service.database.read() as connection:
        return _reply(own_build(connection, caller, build_id))


@router.post("/{build_id}/cancel")
def cancel_build(build_id: BuildId, caller: Builder, service: TheService) -> rest.Build:
    """A build that has ended stays as it is."""
    with service.database.write() as connection:
        own_build(connection, caller, build_id)
        builds.cancel(connection, build_id)
        build = own_build(connection, caller, build_id)
    log.info("cancel requested", build_id=build_id, token=caller.id)
    return build


@router.get("/{build_id}/jobs")
def list_jobs(build_id: BuildId, caller: Reader, service: TheService) -> rest.Page[rest.Job]:
    with service.database.read() as connection:
        own_build(connection, caller, build_id)
        return rest.Page(items=builds.list_jobs(connection, build_id))


@router.get("/{build_id}/artifacts")
def list_artifacts(build_id: BuildId, caller: Reader, service: TheService) -> rest.Page[rest.Artifact]:
    """The files that `packhouse build` would have written. The manifest is there once the build has ended."""
    with service.database.read() as connection:
        own_build(connection, caller, build_id)
        manifest = builds.manifest_bytes(connection, build_id)
        items = builds.artifacts(connection, build_id)
    for item in items:
        item.url = service.store.link(Key(caller.project, item.sha256))
    if manifest:
        sha256 = hashlib.sha256(manifest).hexdigest()
        items.append(rest.Artifact(path=MANIFEST_FILE, sha256=sha256, size_bytes=len(manifest)))
    return rest.Page(items=items)


@router.get("/{build_id}/artifacts/{path:path}", **DOWNLOAD)
def get_artifact(build_id: BuildId, path: str, caller: Reader, service: TheService) -> Response:
    with service.database.read() as connection:
        own_build(connection, caller, build_id)
        if path == MANIFEST_FILE and (manifest := builds.manifest_bytes(connection, build_id)):
            return Response(manifest, 200, DOWNLOAD_HEADERS, "application/octet-stream")
        found = builds.artifacts(connection, build_id, path)
    if not found:
        raise HTTPException(404, "this build has no such artifact")
    return download(service, Key(caller.project, found[0].sha256), found[0].size_bytes)
