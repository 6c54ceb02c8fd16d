"""Refuses oversized, overnested or unstorable input before any route sees it."""

import json
import re
from collections.abc import AsyncGenerator
from urllib.parse import unquote_to_bytes

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from packhouse.api.problems import answer
from packhouse_shared.documents import MAX_DEPTH

# Postgres can't store the first, and UTF-8 can't encode the others.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Files are streamed, under limits of their own.
_STREAMED = re.compile(r"PUT /v1/blobs/.*|POST /builds/\w+/trials")
_TOO_DEEP = f"the body is nested deeper than the limit of {MAX_DEPTH} levels"


async def limited(request: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    too_large = HTTPException(413, f"the body is over the limit of {max_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > max_bytes:
            raise too_large
        yield chunk


def _refuse_constant(name: str) -> None:
    raise HTTPException(400, f"{name} is not a JSON number")


def _check_json(body: bytes) -> None:
    try:
        level = [json.loads(body, parse_constant=_refuse_constant)]
    except RecursionError:
        raise HTTPException(400, _TOO_DEEP) from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for value in level:
            if isinstance(value, dict):
                inner += [*value, *value.values()]
            elif isinstance(value, list):
                inner += value
            elif isinstance(value, str) and _UNSTORABLE.search(value):
                raise HTTPException(400, "the body's text holds a NUL or half a surrogate pair")
        if not (level := inner):
            return
    raise HTTPException(400, _TOO_DEEP)


class Limits:
    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app, self._max_bytes = app, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if "\x00" in scope["path"] or 0 in unquote_to_bytes(scope["query_string"]):
                raise HTTPException(400, "the address holds a NUL")
            streamed = _STREAMED.fullmatch(f"{scope['method']} {scope['path']}")
            if not streamed and scope["method"] not in ("GET", "HEAD"):
                receive = await self._checked(Request(scope, receive))
        except HTTPException as error:
            await answer(Request(scope), error.status_code, error.detail)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, receive, send)

    async def _checked(self, request: Request) -> Receive:
        body = b"".join([chunk async for chunk in limited(request, self._max_bytes)])
        if body and "json" in request.headers.get("content-type", "").lower():
            _check_json(body)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay
