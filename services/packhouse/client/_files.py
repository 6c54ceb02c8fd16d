"""Uploads and downloads, streamed and checked against their hashes."""

import hashlib
from contextlib import suppress
from pathlib import Path

import httpx

from packhouse.client._session import RequestError, Session, connect
from packhouse_shared.errors import MachineError, unreadable
from packhouse_shared.hashing import hash_file


class Files(Session):
    def upload(self, file: Path) -> str:
        """Sends the file unless the project has it already. Gives its hash."""
        try:
            sha256 = hash_file(file)
        except OSError as error:
            raise unreadable(file, error) from None

        def send() -> None:
            with (
                file.open("rb") as content,
                self.stream("PUT", f"/v1/blobs/{sha256}", content=content) as reply,
            ):
                reply.read()

        try:
            self.request("HEAD", f"/v1/blobs/{sha256}")
        except RequestError as error:
            if error.status == 401:
                raise
            # The answer to HEAD has no body, so any other refusal is left for PUT to explain.
            self.persist(send)
        return sha256

    def fetch(self, path: str, sha256: str, file: Path, link: str | None = None) -> None:
        """Saves what the API has at `path`. A link to the store is tried first, without the token."""

        def save(response: httpx.Response) -> None:
            digest = hashlib.sha256()
            with file.open("wb") as output:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    output.write(chunk)
            if digest.hexdigest() != sha256:
                file.unlink()
                raise MachineError(f"{file.name} arrived damaged")

        def through_api() -> None:
            with self.stream("GET", path) as response:
                save(response)

        file.parent.mkdir(parents=True, exist_ok=True)
        if link:
            with (
                suppress(httpx.HTTPError, MachineError),
                connect(httpx.URL(link)) as http,
                http.stream("GET", link) as response,
            ):
                return save(response.raise_for_status())
        return self.persist(through_api)
