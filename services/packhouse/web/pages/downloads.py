"""A build's files, for a browser, which has no bearer token and can't download a folder."""

import zipfile
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse

from packhouse.api.blobs import read_blob
from packhouse.api.builds import BuildId, get_artifact, own_build
from packhouse.api.service import Service, TheService
from packhouse.api.streams import stream_logs
from packhouse.web.pages.frame import page_router
from packhouse.web.pages.visitor import Visitor
from packhouse_shared.records import builds
from packhouse_shared.rest import Artifact
from packhouse_shared.store import Key

router = page_router()


class _Pipe:
    """Takes what `zipfile` writes. As it can't seek, sizes and checksums follow each file."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._pending.append(data)
        return len(data)

    def drain(self) -> bytes:
        pending, self._pending = self._pending, []
        return b"".join(pending)

    def flush(self) -> None: ...

    def close(self) -> None: ...


def _zipped(service: Service, project: str, files: Mapping[str, Artifact]) -> Iterator[bytes]:
    pipe = _Pipe()
    # Weights hardly shrink, but some unzippers can't find the end of a stored entry whose size comes last.
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for name, artifact in files.items():
            with archive.open(name, "w", force_zip64=artifact.size_bytes > zipfile.ZIP64_LIMIT // 2) as file:
                for chunk in read_blob(service, Key(project, artifact.sha256), artifact.size_bytes):
                    file.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()


@router.get("/builds/{build_id}/files/{path:path}")
def download(build_id: BuildId, path: str, caller: Visitor, service: TheService) -> Response:
    """A package that is a folder comes as a zip of it."""
    with service.database.read() as connection:
        manifest = own_build(connection, caller, build_id).manifest
        artifacts = builds.artifacts(connection, build_id)
    package = next((each for each in manifest.packages if each.path == path), None) if manifest else None
    name = PurePosixPath(path).name
    inside = {name + each.path[len(path) :]: each for each in artifacts if each.path.startswith(f"{path}/")}
    # A browser keeps what it got of a file that is cut short, so damage must show before the first byte.
    for each in list(inside.values()) or [each for each in artifacts if each.path == path]:
        deque(read_blob(service, Key(caller.project, each.sha256), each.size_bytes), maxlen=0)
    if not inside:
        response = get_artifact(build_id, path, caller, service)
    elif package:
        response = StreamingResponse(_zipped(service, caller.project, inside), media_type="application/zip")
        name += ".zip"
    else:
        raise HTTPException(404, "this build has no such package")
    if package and not package.verification.passed:
        name = f"rejected-{name}"
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return response


@router.get("/builds/{build_id}/log")
def whole_log(build_id: BuildId, caller: Visitor, service: TheService) -> Response:
    return stream_logs(build_id, caller, service)
