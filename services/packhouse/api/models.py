"""The registry: model versions, their channels, and who moved what."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Response

from packhouse.api.auth import Reader, Releaser
from packhouse.api.builds import Limit, own_build
from packhouse.api.service import Service, TheService
from packhouse.records import registry
from packhouse.records.production import followed_by_apps
from packhouse.records.registry import StoredModel
from packhouse.release import rest
from packhouse.release.policy import Channel
from packhouse.release.server.gathering import pin_build
from packhouse_shared.config.schema import Name
from packhouse_shared.records.access import Caller
from packhouse_shared.rest import Page

router = APIRouter(prefix="/v1/models", tags=["models"])

Part = Annotated[Name, Path()]
ChannelPart = Annotated[Channel, Path()]
Cursor = Annotated[int | None, Query(ge=1, lt=2**31)]


@contextmanager
def own_model(service: Service, caller: Caller, name: str, *, write: bool = False) -> Iterator[StoredModel]:
    with (service.database.write if write else service.database.read)() as connection:
        model = StoredModel(connection, caller.project, name)
        if not model.exists():
            raise HTTPException(404, f"the registry has no model {name!r}")
        yield model


@router.post(
    "", status_code=201, responses={200: {"model": rest.Version, "description": "It was there already."}}
)
def register_version(
    new: rest.NewVersion, response: Response, caller: Releaser, service: TheService
) -> rest.Version:
    """A version never changes: other files under the same name and version get a 409."""
    with service.database.read() as connection:
        build = own_build(connection, caller, new.build_id)
        pinned = pin_build(connection, service.database, service.store, build)
    try:
        with service.database.write() as connection:
            model = StoredModel(connection, caller.project, pinned.name)
            response.status_code = 201 if model.register(pinned, registry.actor(connection, caller)) else 200
    except registry.VersionTakenError as error:
        raise HTTPException(409, error.message) from None
    return get_version(pinned.name, pinned.version, caller, service)


@router.get("")
def list_models(
    caller: Reader, service: TheService, limit: Limit = 50, cursor: Name | None = None
) -> Page[rest.ModelSummary]:
    with service.database.read() as connection:
        return registry.page(connection, caller.project, limit, cursor)


@router.get("/{model_name}")
def get_model(model_name: Part, caller: Reader, service: TheService) -> rest.ModelSummary:
    with own_model(service, caller, model_name) as model:
        return model.describe()


@router.get("/{model_name}/versions")
def list_versions(
    model_name: Part, caller: Reader, service: TheService, limit: Limit = 50, cursor: Cursor = None
) -> Page[rest.VersionSummary]:
    """Newest first."""
    with own_model(service, caller, model_name) as model:
        return model.versions(limit, cursor)


@router.get("/{model_name}/versions/{model_version}")
def get_version(model_name: Part, model_version: Part, caller: Reader, service: TheService) -> rest.Version:
    with own_model(service, caller, model_name) as model:
        if version := model.version(model_version):
            return version
    raise HTTPException(404, "this model has no such version")


@router.put("/{model_name}/channels/{model_channel}")
def promote(
    model_name: Part, model_channel: ChannelPart, given: rest.Promotion, caller: Releaser, service: TheService
) -> rest.ModelSummary:
    """Makes a version the channel's current one. The earlier ones stay, for app builds that need them."""
    with own_model(service, caller, model_name, write=True) as model, followed_by_apps(model):
        model.promote(model_channel, given.version, registry.actor(model.connection, caller), given.note)
        return model.describe()


@router.post("/{model_name}/channels/{model_channel}/rollback")
def roll_back(
    model_name: Part, model_channel: ChannelPart, given: rest.Rollback, caller: Releaser, service: TheService
) -> rest.ModelSummary:
    """Takes the later versions off the channel."""
    with own_model(service, caller, model_name, write=True) as model, followed_by_apps(model):
        model.roll_back(model_channel, given.to, registry.actor(model.connection, caller), given.note)
        return model.describe()


@router.get("/{model_name}/log")
def get_model_log(
    model_name: Part, caller: Reader, service: TheService, limit: Limit = 50, cursor: Cursor = None
) -> Page[rest.Move]:
    """Newest first."""
    with own_model(service, caller, model_name) as model:
        return model.log(limit, cursor)
