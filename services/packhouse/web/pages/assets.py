"""The style sheet, the script and the icon."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

router = APIRouter()

_TYPES = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}
_FILES = {name: (Path(__file__).parents[1] / "static" / name).read_bytes() for name in _TYPES}
# In each one's address, so that browsers can keep them until they change.
VERSION = hashlib.sha256(b"".join(_FILES.values())).hexdigest()[:12]


@router.get("/static/{name}")
async def asset(name: str, v: str = "") -> Response:
    if name not in _FILES:
        raise HTTPException(404, "there is no such file")
    kept = "public, max-age=31536000, immutable" if v == VERSION else "no-cache"
    headers = {"Cache-Control": kept, "X-Content-Type-Options": "nosniff"}
    return Response(_FILES[name], 200, headers, _TYPES[name])
