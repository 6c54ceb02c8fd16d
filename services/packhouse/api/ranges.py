"""Downloads that can go on from where they stopped."""

import itertools
import re
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Header, HTTPException, Response
from fastapi.responses import StreamingResponse

from packhouse.api.blobs import DOWNLOAD, DOWNLOAD_HEADERS, download
from packhouse.api.service import Service
from packhouse_shared.store import Key

RangeHeader = Annotated[str | None, Header(alias="range", description="Only `bytes=N-` is honoured.")]
RESUMABLE: dict[str, Any] = DOWNLOAD | {"responses": dict.fromkeys((200, 206), DOWNLOAD["responses"][200])}


def resumable(service: Service, key: Key, size: int, wanted: str | None) -> Response:
    found = re.fullmatch(r"bytes=([0-9]{1,18})-", wanted or "")
    if not found:
        whole = download(service, key, size)
        whole.headers["Accept-Ranges"] = "bytes"
        return whole
    start = int(found[1])
    if start >= size:
        raise HTTPException(416, f"the file has only {size:,} bytes", {"Content-Range": f"bytes */{size}"})
    chunks = _from(service.store.read(key), start)
    first = next(chunks)
    headers = {
        "Content-Length": str(size - start),
        "Content-Range": f"bytes {start}-{size - 1}/{size}",
        "ETag": f'"{key.sha256}"',
    }
    body = itertools.chain([first], chunks)
    return StreamingResponse(body, 206, DOWNLOAD_HEADERS | headers, "application/octet-stream")


def _from(chunks: Iterator[bytes], start: int) -> Iterator[bytes]:
    """The store still reads the whole file, as that is how it checks the hash."""
    for chunk in chunks:
        if start < len(chunk):
            yield chunk[start:]
        start = max(0, start - len(chunk))
