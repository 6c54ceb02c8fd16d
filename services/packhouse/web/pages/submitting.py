"""Starting builds: from a typed config, or again as before."""

import re
from typing import Annotated

from fastapi import Depends, Request, Response

from packhouse.api.auth import require
from packhouse.api.builds import BuildId, accept, own_build
from packhouse.api.service import TheService
from packhouse.records import browsing
from packhouse.records.submission import Request as BuildRequest
from packhouse.web import config_text
from packhouse.web.pages.frame import page, page_router, redirect
from packhouse.web.pages.visitor import Form, OptionalId, Visitor
from packhouse_shared.config import BuildConfig, parse_submitted
from packhouse_shared.config.files import named_paths
from packhouse_shared.config.schema import validate
from packhouse_shared.documents import parse_document
from packhouse_shared.errors import InputError
from packhouse_shared.records import blobs
from packhouse_shared.records.access import Scope
from packhouse_shared.rest import Priority
from packhouse_shared.text import decode

router = page_router()


def _earlier(build_id: BuildId, caller: Visitor, service: TheService) -> BuildRequest:
    with service.database.read() as connection:
        build = own_build(connection, caller, build_id)
        files = blobs.attached(connection, build_id, blobs.SUBMITTED)
        stored = browsing.config_of(connection, build_id)
    config = parse_submitted(stored.config, files)
    kept = build.priority is not Priority.RELEASE or caller.may(Scope.RELEASE)
    priority = build.priority if kept else Priority.NORMAL
    return BuildRequest(caller.project, config, files, priority, text=stored.config_text)


def _edited(caller: Visitor, service: TheService, like: OptionalId = None) -> BuildRequest | None:
    return _earlier(like, caller, service) if like else None


Edited = Annotated[BuildRequest | None, Depends(_edited)]


def _typed(form: Form, caller: Visitor, edited: Edited) -> BuildRequest | InputError:
    """It may name the files of the build that it was edited from."""
    require(caller, Scope.BUILD, "submitting")
    files = edited.files if edited else {}
    try:
        document = parse_document(decode(form.get("config", "").encode(), "config"), "config")
        config = validate(document, BuildConfig)
        paths = list(named_paths(config, lambda path: any(name.startswith(f"{path}/") for name in files)))
        if paths and not files:
            location, path = paths[0]
            raise document.error(location, f"{path!r} is a local file; `packhouse submit` uploads those")
        files = files if paths else {}
        priority = form.get("priority", Priority.NORMAL)
        if priority not in list(Priority):
            raise InputError(f"priority: expected one of: {', '.join(Priority)}")
        config = parse_submitted(document.data, files)
        return BuildRequest(caller.project, config, files, Priority(priority), text=document.text)
    except InputError as error:
        return error


def _form(request: Request, text: str, priority: str, edited: Edited, error: InputError | None) -> Response:
    lines = re.split(r"\r\n|\r|\n", text)
    faults = []
    for message in str(error or "").splitlines():
        place = re.match(r"config:(\d+): ", message)
        number = min(int(place[1]), len(lines)) if place else 0
        faults.append((number, message[place.end() :] if place else message, lines[number - 1]))
    values = {"text": text, "priority": priority, "files": edited.files if edited else {}, "faults": faults}
    return page(request, "submit.html", 422 if error else 200, **values)


@router.get("/builds/new")
def submit_form(request: Request, caller: Visitor, edited: Edited) -> Response:
    require(caller, Scope.BUILD, "submitting")
    if edited is None:
        return _form(request, config_text.EXAMPLE, Priority.NORMAL, None, None)
    text = config_text.editable(edited.config, edited.text, edited.files)
    return _form(request, text, edited.priority, edited, None)


@router.post("/builds/new")
async def submit(
    request: Request,
    form: Form,
    caller: Visitor,
    service: TheService,
    edited: Edited,
    typed: Annotated[BuildRequest | InputError, Depends(_typed)],
) -> Response:
    text, priority = form.get("config", ""), form.get("priority", Priority.NORMAL)
    if drafted := config_text.for_hub_address(text):
        return _form(request, drafted, priority, edited, None)
    # With a token, this is the sign-in form handing the text back.
    if "token" in form:
        return _form(request, text, priority, edited, None)
    if isinstance(typed, InputError):
        return _form(request, text, priority, edited, typed)
    return redirect(f"/builds/{(await accept(service, caller, typed)).build.id}")


@router.post("/builds/{build_id}/retry")
async def retry(
    caller: Visitor, service: TheService, earlier: Annotated[BuildRequest, Depends(_earlier)]
) -> Response:
    require(caller, Scope.BUILD, "retrying")
    return redirect(f"/builds/{(await accept(service, caller, earlier)).build.id}")
