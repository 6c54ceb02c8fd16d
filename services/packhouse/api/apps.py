"""Apps: their models in production, the files for their native builds, and their builds in the field."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Response

from packhouse.api.auth import Reader, Releaser
from packhouse.api.blobs import DOWNLOAD, DOWNLOAD_HEADERS
from packhouse.api.builds import Limit, own_build
from packhouse.api.service import Service, TheService
from packhouse.operators import rest, why
from packhouse.operators.check import check_all
from packhouse.operators.junit import junit_report
from packhouse.records import apps
from packhouse.release.server.gathering import pin_build
from packhouse_shared.config.schema import Name
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.app import app_files
from packhouse_shared.operators.graph import builtin_graph
from packhouse_shared.operators.names import qualified
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.records.access import Caller
from packhouse_shared.rest import Artifact, Page
from packhouse_shared.text import decode

router = APIRouter(prefix="/v1/apps", tags=["apps"])

Part = Annotated[Name, Path()]
_XML = {"content": {"application/xml": {"schema": {"type": "string"}}}}


@contextmanager
def own_app(service: Service, caller: Caller, name: str, *, write: bool = False) -> Iterator[apps.StoredApp]:
    with (service.database.write if write else service.database.snapshot)() as connection:
        found = apps.find(connection, caller.project, name, lock=write)
        if found is None:
            raise HTTPException(404, "this project has no such app")
        yield found


def package_needs(service: Service, caller: Caller, given: rest.Packages) -> list[Needs]:
    if not given.build_id:
        return [Needs(**vars(package)) for package in given.packages]
    with service.database.read() as connection:
        build = own_build(connection, caller, given.build_id)
        pinned = pin_build(connection, service.database, service.store, build)
    return [package.requirements() for package in pinned.packages]


@router.post(
    "", status_code=201, responses={200: {"model": rest.App, "description": "It was there already."}}
)
def create_app(new: rest.NewApp, response: Response, caller: Releaser, service: TheService) -> rest.App:
    with service.database.write() as connection:
        response.status_code = 201 if apps.create(connection, caller.project, new.name) else 200
    return get_app(new.name, caller, service)


@router.get("")
def list_apps(
    caller: Reader, service: TheService, limit: Limit = 50, cursor: Name | None = None
) -> Page[rest.AppSummary]:
    with service.database.read() as connection:
        return apps.page(connection, caller.project, limit, cursor)


@router.get("/{app_name}")
def get_app(app_name: Part, caller: Reader, service: TheService) -> rest.App:
    with own_app(service, caller, app_name) as app:
        return app.describe()


@router.delete("/{app_name}", status_code=204)
def delete_app(app_name: Part, caller: Releaser, service: TheService) -> None:
    with own_app(service, caller, app_name, write=True) as app:
        app.remove()


@router.put("/{app_name}/models/{app_model}")
def put_app_model(
    app_name: Part, app_model: Part, given: rest.ModelVersion, caller: Releaser, service: TheService
) -> rest.Change:
    """Makes this the version in production. The app's files change only if it needs something new."""
    needs = package_needs(service, caller, given)
    version = given.version or needs[0].version or "1"
    packages = [replace(each, name=app_model, version=version) for each in needs]
    model = rest.AppModel(
        name=app_model, version=version, build_id=given.build_id or None, packages=list(packages)
    )
    with own_app(service, caller, app_name, write=True) as app:
        return app.put_model(model)


@router.delete("/{app_name}/models/{app_model}")
def delete_app_model(app_name: Part, app_model: Part, caller: Releaser, service: TheService) -> rest.Change:
    with own_app(service, caller, app_name, write=True) as app:
        if change := app.remove_model(app_model):
            return change
    raise HTTPException(404, "this app has no such model")


@router.post("/{app_name}/prune")
def prune_app(app_name: Part, caller: Releaser, service: TheService) -> rest.Change:
    """Drops from the app's files what only earlier versions of its models needed."""
    with own_app(service, caller, app_name, write=True) as app:
        return app.relink(prune=True)


def _files(app_name: str, caller: Caller, service: Service) -> dict[str, bytes]:
    with own_app(service, caller, app_name) as app:
        return {path: text.encode() for path, text in app_files(app.linked(), app.needs()).items()}


@router.get("/{app_name}/files")
def list_app_files(app_name: Part, caller: Reader, service: TheService) -> Page[Artifact]:
    """The files that `packhouse ops merge` would write for the app's models."""
    files = _files(app_name, caller, service).items()
    return Page(
        items=[
            Artifact(path=path, sha256=hashlib.sha256(data).hexdigest(), size_bytes=len(data))
            for path, data in files
        ]
    )


@router.get("/{app_name}/files/{app_file:path}", **DOWNLOAD)
def get_app_file(app_name: Part, app_file: str, caller: Reader, service: TheService) -> Response:
    data = _files(app_name, caller, service).get(app_file)
    if data is None:
        raise HTTPException(404, "this app has no such file")
    headers = DOWNLOAD_HEADERS | {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
    return Response(data, 200, headers, "application/octet-stream")


@router.get("/{app_name}/why")
def why_operator(
    app_name: Part, operator: Annotated[str, Query(max_length=500)], caller: Reader, service: TheService
) -> Page[why.Reason]:
    with own_app(service, caller, app_name) as app:
        return Page(items=why.why(qualified(operator), app.needs(), builtin_graph()))


@router.put("/{app_name}/builds/{app_build}")
def put_app_build(
    app_name: Part, app_build: Part, given: rest.NewBuild, caller: Releaser, service: TheService
) -> rest.ShippedBuild:
    """Records a build that is in the field."""
    linked = (
        None
        if given.operators is None
        else parse_list(decode(given.operators.encode(), "operators"), "operators")
    )
    with own_app(service, caller, app_name, write=True) as app:
        if given.from_app and not FORMATS[given.format].is_in_system:
            selection = app.linked()
            linked = selection.of(given.format)
            if given.format == "executorch" and given.backends is None:
                given.backends = selection.backends
        app.put_build(app_build, given, linked)
        return app.describe_builds(app_build)[0]


@router.get("/{app_name}/builds")
def list_app_builds(app_name: Part, caller: Reader, service: TheService) -> Page[rest.ShippedBuild]:
    """Oldest first."""
    with own_app(service, caller, app_name) as app:
        return Page(items=app.describe_builds())


@router.delete("/{app_name}/builds/{app_build}", status_code=204)
def delete_app_build(app_name: Part, app_build: Part, caller: Releaser, service: TheService) -> None:
    """For a build that is no longer in the field."""
    with own_app(service, caller, app_name, write=True) as app:
        if not app.remove_build(app_build):
            raise HTTPException(404, "this app has no such build")


@router.post("/{app_name}/check")
def check_packages(app_name: Part, given: rest.Packages, caller: Reader, service: TheService) -> rest.Report:
    """Which builds in the field can load these packages, and what the others lack."""
    needs = package_needs(service, caller, given)
    with own_app(service, caller, app_name) as app:
        builds = app.builds()
    return rest.Report.of([verdict for build in builds for verdict in check_all(needs, build)])


@router.get("/{app_name}/builds/{app_build}/check")
def check_app_build(app_name: Part, app_build: Part, caller: Reader, service: TheService) -> rest.Report:
    """Whether this build can load every model in production."""
    with own_app(service, caller, app_name) as app:
        for build in app.builds(app_build):
            return rest.Report.of(check_all(app.needs(), build))
    raise HTTPException(404, "this app has no such build")


@router.get("/{app_name}/builds/{app_build}/check.xml", response_class=Response, responses={200: _XML})
def check_app_build_as_junit(
    app_name: Part, app_build: Part, caller: Reader, service: TheService
) -> Response:
    """The same, as a JUnit report with a test for each model."""
    report = junit_report(check_app_build(app_name, app_build, caller, service).verdicts)
    return Response(report, 200, DOWNLOAD_HEADERS, "application/xml")
