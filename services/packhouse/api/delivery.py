"""Gives an installed app build the newest version of a model that it can load."""

import hashlib
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, HTTPException, Query, Response

from packhouse.api.auth import Installed
from packhouse.api.models import Part
from packhouse.api.ranges import RESUMABLE, RangeHeader, resumable
from packhouse.api.service import TheService
from packhouse.records import apps
from packhouse.records.registry import StoredModel
from packhouse.release.policy import DEFAULT_CHANNEL, Channel
from packhouse.release.rest import Offer
from packhouse.release.server.gathering import offer
from packhouse_shared.rest import Artifact
from packhouse_shared.store import Key

router = APIRouter(prefix="/v1/delivery", tags=["delivery"])

_ANSWERS: dict[int | str, Any] = {
    200: {"model": Offer},
    304: {"description": "The app has this offer already."},
}


@router.get("/apps/{app_name}/{app_build}/{model_name}", responses=_ANSWERS)
def get_offer(
    app_name: Part,
    app_build: Part,
    model_name: Part,
    caller: Installed,
    service: TheService,
    channel: Annotated[Channel, Query()] = DEFAULT_CHANNEL,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """On a 404, the app should use the model that it shipped with."""
    with service.database.read() as connection:
        app = apps.find(connection, caller.project, app_name)
        builds = app.builds(app_build) if app else []
        if not builds:
            raise HTTPException(404, "this project has no such app build")
        found = offer(StoredModel(connection, caller.project, model_name), channel, app_name, builds[0])
    if found is None:
        raise HTTPException(404, f"{channel} has no version of this model that the app build can use")
    model, package, loading = found
    folder = f"{router.prefix}/files/{quote(model.name)}/{quote(model.version)}"
    files = [
        Artifact(path=path, url=f"{folder}/{file.sha256}", **dict(file))
        for path, file in package.shipped_files().items()
    ]
    body = Offer(
        name=model.name,
        version=model.version,
        path=package.file_name,
        files=files,
        unchecked=loading.unchecked,
        **{key: getattr(package, key) for key in ("target", "format", "sha256", "methods")},
    ).model_dump_json()
    tag = f'"{hashlib.sha256(body.encode()).hexdigest()}"'
    headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
    if {tag, "*"} & {each.strip().removeprefix("W/") for each in if_none_match.split(",")}:
        return Response(status_code=304, headers=headers)
    return Response(body, 200, headers, "application/json")


@router.get("/files/{model_name}/{model_version}/{model_file}", **RESUMABLE)
def get_offered_file(
    model_name: Part,
    model_version: Part,
    model_file: Part,
    caller: Installed,
    service: TheService,
    wanted: RangeHeader = None,
) -> Response:
    """A file of an offer, by its hash. Only versions that are on a channel can be had."""
    with service.database.read() as connection:
        stored = StoredModel(connection, caller.project, model_name)
        offered = any(model_version in stack for stack in stored.describe().channels.values())
        model = stored.pinned(model_version) if offered else None
    if model:
        for file in (file for package in model.packages for file in package.files.values()):
            if file.sha256 == model_file:
                return resumable(service, Key(caller.project, file.sha256), file.size_bytes, wanted)
    raise HTTPException(404, "no channel has such a file")
