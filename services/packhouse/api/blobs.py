"""Files, by the SHA-256 of their content. Each project has its own."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from packhouse.api.auth import Builder, Reader
from packhouse.api.limits import limited
from packhouse.api.service import Service, TheService
from packhouse_shared import rest
from packhouse_shared.records import blobs
from packhouse_shared.store import Key, Upload
from packhouse_shared.store.base import CHUNK_BYTES

router = APIRouter(prefix="/v1/blobs", tags=["blobs"])

Hash = Annotated[str, Path(pattern=rest.SHA256_PATTERN)]
_BINARY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
DOWNLOAD: dict[str, Any] = {"response_class": Response, "responses": {200: _BINARY}}
# Whatever a user's file holds, a browser must not show it as a page of this site.
DOWNLOAD_HEADERS = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}


def read_blob(service: Service, key: Key, size: int) -> Iterator[bytes]:
    return blobs.read(service.database, service.store, key, size)


def download(service: Service, key: Key, size: int, start: int = 0) -> Response:
    with service.database.read() as connection:
        doubted = blobs.size(connection, key) is None
    if doubted:
        # Damage shows only at the end, when all that is left to do is hang up. This time say why.
        deque(service.store.read(key), maxlen=0)
    chunks = _from(read_blob(service, key, size), start)
    # Read before the status is sent, so that a store that is down gives a 503.
    first = next(chunks, b"")
    headers = DOWNLOAD_HEADERS | {"Content-Length": str(size - start), "ETag": f'"{key.sha256}"'}
    return StreamingResponse(itertools.chain([first], chunks), 200, headers, "application/octet-stream")


def _from(chunks: Iterator[bytes], start: int) -> Iterator[bytes]:
    """The store still reads the whole file, as that is how it checks the hash."""
    for chunk in chunks:
        if start < len(chunk):
            yield chunk[start:]
        start = max(0, start - len(chunk))


def _found(size: int | None) -> int:
    if size is None:
        raise HTTPException(404, "this project has no such blob")
    return size


@router.head("/{sha256}", response_class=Response)
def has_blob(sha256: Hash, caller: Builder, service: TheService) -> Response:
    """Whether an upload can be skipped. A blob that is found is kept for the grace period."""
    with service.database.write() as connection:
        size = _found(blobs.touch(connection, Key(caller.project, sha256)))
    return Response(headers={"Content-Length": str(size)})


@router.get("/{sha256}", **DOWNLOAD)
def get_blob(sha256: Hash, caller: Reader, service: TheService) -> Response:
    key = Key(caller.project, sha256)
    with service.database.read() as connection:
        size = _found(blobs.size(connection, key))
    return download(service, key, size)


@router.put(
    "/{sha256}",
    status_code=201,
    responses={200: {"model": rest.Blob, "description": "It was there already."}},
    openapi_extra={"requestBody": _BINARY},
)
async def put_blob(
    sha256: Hash, request: Request, response: Response, caller: Builder, service: TheService
) -> rest.Blob:
    """Stores the body, if it has this hash."""
    key = Key(caller.project, sha256)
    known, upload = await run_in_threadpool(_begin, service, key)
    try:
        pending = bytearray()
        async for chunk in limited(request, service.settings.max_blob_size):
            pending += chunk
            if len(pending) >= CHUNK_BYTES:
                await run_in_threadpool(upload.write, bytes(pending))
                pending.clear()
        await run_in_threadpool(_finish, service, upload, bytes(pending))
    finally:
        await run_in_threadpool(upload.close)
    response.status_code = 200 if known else 201
    return rest.Blob(sha256=sha256, size_bytes=upload.size)


def _begin(service: Service, key: Key) -> tuple[bool, Upload]:
    with service.database.write() as connection:
        known = blobs.announce(connection, key)
    return known, service.store.upload(key)


def _finish(service: Service, upload: Upload, last: bytes) -> None:
    upload.write(last)
    upload.commit()
    with service.database.write() as connection:
        blobs.confirm(connection, upload.key, upload.size)
