"""Downloads that can go on from where they stopped."""

import re
from typing import Annotated, Any

from fastapi import Header, HTTPException, Response

from packhouse.api.blobs import DOWNLOAD, download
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
    rest = download(service, key, size, start)
    rest.status_code = 206
    rest.headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
    return rest
