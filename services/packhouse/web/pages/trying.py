"""Trying a package on a text, a picture or a recording. A worker runs it."""

import hashlib
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from packhouse.api.auth import require
from packhouse.api.blobs import download
from packhouse.api.builds import BuildId, own_build
from packhouse.api.limits import limited
from packhouse.api.service import Service, TheService
from packhouse.web.pages.frame import page_router, redirect
from packhouse.web.pages.visitor import Visitor
from packhouse_shared import rest
from packhouse_shared.config.sample_files import Kind
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import Package
from packhouse_shared.records import blobs, trials
from packhouse_shared.records.access import Scope
from packhouse_shared.store import Key

router = page_router()

MOST_CHARACTERS = 20_000
_MOST_BYTES = 32 << 20
_TAKES: dict[str, Kind] = {
    "image-classification": "image",
    "object-detection": "image",
    "automatic-speech-recognition": "sound",
}


def triable(build: rest.Build) -> dict[str, Package]:
    """The packages that passed and have a task, by target."""
    packages = build.manifest.packages if build.manifest else []
    return {each.target: each for each in packages if each.verification.passed and each.verification.task}


def kind_taken(package: Package) -> Kind:
    assert package.verification.task
    return _TAKES.get(package.verification.task.name, "text")


def _packages(build_id: BuildId, caller: Visitor, service: TheService) -> dict[str, Package]:
    require(caller, Scope.BUILD, "trying a package")
    with service.database.read() as connection:
        return triable(own_build(connection, caller, build_id))


async def _read_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise HTTPException(400, "expected a form of the type multipart/form-data")
    try:
        return await MultiPartParser(
            request.headers, limited(request, _MOST_BYTES), max_files=1, max_fields=4
        ).parse()
    except (MultiPartException, ValueError):
        raise HTTPException(400, "the form can't be read") from None


def _store(service: Service, project: str, file: UploadFile) -> str:
    content = file.file.read()
    key = Key(project, hashlib.sha256(content).hexdigest())
    with service.database.write() as connection:
        blobs.announce(connection, key)
    service.store.write(key, [content])
    with service.database.write() as connection:
        blobs.confirm(connection, key, len(content))
    return key.sha256


def _start(
    service: Service, project: str, build_id: str, packages: dict[str, Package], form: FormData
) -> str:
    if (package := packages.get(str(form.get("target")))) is None:
        raise InputError("this build has no such package that passed and has a task")
    kind, given, sha256 = kind_taken(package), form.get("input"), None
    if kind == "text":
        text = given.replace("\r\n", "\n") if isinstance(given, str) else ""
        if not text.strip() or len(text) > MOST_CHARACTERS or "\0" in text:
            raise InputError(f"type a text of up to {MOST_CHARACTERS:,} characters")
    elif isinstance(given, UploadFile) and given.size:
        text, sha256 = (
            "".join(filter(str.isprintable, given.filename or ""))[:200],
            _store(service, project, given),
        )
    else:
        raise InputError("choose a file that is not empty")
    question = trials.Question(target=package.target, kind=kind, text=text, chat="chat" in form)
    with service.database.write() as connection:
        trial_id = trials.create(connection, project, build_id, package.format, question, sha256)
    service.dispatcher.wake([package.format])
    return trial_id


@router.post("/builds/{build_id}/trials")
async def start_trial(
    build_id: BuildId,
    request: Request,
    caller: Visitor,
    service: TheService,
    packages: Annotated[dict[str, Package], Depends(_packages)],
) -> Response:
    form = await _read_form(request)
    try:
        trial_id = await run_in_threadpool(_start, service, caller.project, build_id, packages, form)
    finally:
        await form.close()
    return redirect(f"/builds/{build_id}?trial={trial_id}#try")


@router.get("/builds/{build_id}/trials/{trial_id}/input")
def show_input(build_id: BuildId, trial_id: BuildId, caller: Visitor, service: TheService) -> Response:
    with service.database.read() as connection:
        trial = trials.find(connection, caller.project, build_id, trial_id)
        key = Key(caller.project, trial.sha256 if trial and trial.sha256 else "")
        size = blobs.size(connection, key)
    if size is None:
        raise HTTPException(404, "this try has no such file")
    return download(service, key, size)
