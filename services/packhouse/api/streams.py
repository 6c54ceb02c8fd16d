"""A build's events and log, live. They are read from the records, so any API process can resume a stream."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, format_sse_event

from packhouse.api.auth import Reader
from packhouse.api.builds import BuildId, own_build
from packhouse.api.service import Service, TheService
from packhouse_shared.errors import MachineError
from packhouse_shared.records import builds, journal
from packhouse_shared.records.access import Caller

router = APIRouter(prefix="/v1/builds/{build_id}", tags=["builds"])

_MAX_NUMBER = 2**31 - 1
After = Annotated[int, Query(ge=0, le=_MAX_NUMBER, description="How many entries to skip.")]
Follow = Annotated[bool, Query(description="Stay open until the build ends.")]

_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", "X-Content-Type-Options": "nosniff"}
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.4
_KEEPALIVE_SECONDS = 10

Entries = list[tuple[int, str]]


async def _batches(
    service: Service, caller: Caller, build_id: str, kind: journal.Kind, after: int, follow: bool
) -> AsyncIterator[Entries | None]:
    """None comes last, if the build has ended and nothing was left out."""

    def read() -> tuple[bool, Entries, bool]:
        with service.database.read() as connection:
            # In this order, or a build could end with its last entries unread, or a dead token get some.
            active = builds.is_active(connection, build_id)
            entries = journal.read(connection, build_id, kind, after)
            return active, entries, service.gate.still_admits(connection, caller)

    pause = _SHORTEST_PAUSE
    while not service.stopping.is_set():
        try:
            active, entries, admitted = await run_in_threadpool(read)
        except MachineError:
            if not follow:
                raise
            active, entries, admitted = True, [], True
        if not admitted:
            return
        yield entries
        if entries:
            after, pause = entries[-1][0], _SHORTEST_PAUSE
        if len(entries) == journal.PAGE:
            continue
        if not active:
            yield None
        if not (active and follow):
            return
        await asyncio.sleep(pause)
        pause = min(_LONGEST_PAUSE, pause * 1.3)


@router.get("/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
def stream_events(
    build_id: BuildId,
    caller: Reader,
    service: TheService,
    after: After = 0,
    follow: Follow = True,
    last_event_id: Annotated[int, Header(ge=0, le=_MAX_NUMBER)] = 0,
) -> Response:
    """Server-sent events, numbered from 1. An event named `end` says that the build has ended."""
    with service.database.read() as connection:
        own_build(connection, caller, build_id)

    async def body() -> AsyncIterator[bytes]:
        sent = time.monotonic()
        async for entries in _batches(service, caller, build_id, "event", max(after, last_event_id), follow):
            if entries is None:
                yield format_sse_event(event="end", data_str="{}")
            elif entries or time.monotonic() - sent > _KEEPALIVE_SECONDS:
                events = (format_sse_event(id=str(number), data_str=text) for number, text in entries)
                yield b"".join(events) or format_sse_event(comment="waiting")
                sent = time.monotonic()

    return EventSourceResponse(body(), headers=_HEADERS)


@router.get("/logs", response_class=PlainTextResponse)
def stream_logs(
    build_id: BuildId, caller: Reader, service: TheService, after: After = 0, follow: Follow = False
) -> Response:
    """What the model and the converters printed, each line under its job's name."""
    with service.database.read() as connection:
        own_build(connection, caller, build_id)

    async def body() -> AsyncIterator[str]:
        async for entries in _batches(service, caller, build_id, "log", after, follow):
            if entries:
                yield "".join(f"{text}\n" for _, text in entries)

    return StreamingResponse(body(), headers=_HEADERS, media_type="text/plain")
