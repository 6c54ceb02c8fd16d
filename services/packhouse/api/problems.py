"""Every failure leaves as an RFC 9457 problem, or outside the API as a page."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from packhouse_shared.errors import InputError, PackhouseError, RefusedError
from packhouse_shared.logs import log
from packhouse_shared.rest import Problem
from packhouse_shared.store import DamagedError

_MEDIA_TYPE = "application/problem+json"
_MAX_FAULTS = 10
_FOR_PROGRAMS = ("v1", "hooks", "schemas", "healthz", "readyz", "metrics", "openapi.json")


def answer(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    if request.url.path.partition("/")[2].partition("/")[0] not in _FOR_PROGRAMS:
        page: Response = request.app.state.error_page(request, status, detail, headers)
        return page
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(body.model_dump_json(), status, headers, _MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        headers = dict(error.headers or {})
        if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            headers |= _allowed(app, request.url.path)
        return answer(request, error.status_code, str(error.detail), headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = error.errors()[:_MAX_FAULTS]
        return answer(request, 422, "\n".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in faults))

    @app.exception_handler(PackhouseError)
    async def failed(request: Request, error: PackhouseError) -> Response:
        if isinstance(error, InputError | RefusedError):
            return answer(request, 422, str(error))
        log.warning("request failed", path=request.url.path, error=error.message)
        if isinstance(error, DamagedError):
            return answer(request, 500, f"{error}; submit the build again")
        # What follows the colon can name hosts and users.
        return answer(request, 503, error.message.partition(": ")[0], {"Retry-After": "1"})

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, _: Exception) -> Response:
        return answer(request, 400, "the body ended early")

    @app.exception_handler(Exception)
    async def crashed(request: Request, _: Exception) -> Response:
        return answer(request, 500, "the server failed; its log has the cause")


def _allowed(app: FastAPI, path: str) -> dict[str, str]:
    """Starlette names the methods of only the first route that has the path."""
    for template, operations in app.openapi()["paths"].items():
        if compile_path(template)[0].match(path):
            return {"Allow": ", ".join(sorted(operations)).upper()}
    return {}


def describe(spec: dict[str, Any]) -> None:
    """Replaces FastAPI's account of errors with ours."""
    schemas = spec["components"]["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    schemas["Problem"] = Problem.model_json_schema()
    content = {_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in spec["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "The request is refused.", "content": content}
            operation["responses"]["503"] = {"description": "A part is down; try again.", "content": content}
