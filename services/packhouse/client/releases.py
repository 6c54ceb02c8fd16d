"""A client for the registry and for releases."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from packhouse.client._builds import Client
from packhouse.client._session import address
from packhouse.release import rest
from packhouse_shared.rest import Blob

_POLL_SECONDS = 0.3


class ReleaseClient(Client):
    def register(self, build_id: str) -> rest.Version:
        return self.call(rest.Version, "POST", address("models"), json={"build_id": build_id})

    def model(self, name: str) -> rest.ModelSummary:
        return self.call(rest.ModelSummary, "GET", address("models", name))

    def promote(self, name: str, version: str, channel: str, note: str = "") -> rest.ModelSummary:
        body = {"version": version, "note": note}
        return self.call(rest.ModelSummary, "PUT", address("models", name, "channels", channel), json=body)

    def roll_back(self, name: str, channel: str, to: str | None = None, note: str = "") -> rest.ModelSummary:
        # Naming the version keeps a repeated request from going back twice.
        to = to or next(iter(self.model(name).channels.get(channel.lower(), [])[1:]), None)
        path = address("models", name, "channels", channel, "rollback")
        return self.call(rest.ModelSummary, "POST", path, json={"to": to, "note": note})

    def find_builds(self, submissions: Sequence[rest.Submitted]) -> list[str | None]:
        body = rest.BuildQuery(submissions=list(submissions)).model_dump(mode="json")
        return self.call(rest.FoundBuilds, "POST", address("release-builds"), json=body).build_ids

    def start_release(self, request: rest.ReleaseRequest) -> rest.Release:
        return self.create(rest.Release, address("releases"), request)

    def release(self, release_id: str) -> rest.Release:
        return self.call(rest.Release, "GET", address("releases", release_id))

    def wait_for_release(
        self, release: rest.Release, say: Callable[[str], None] = lambda _: None
    ) -> rest.Release:
        said = release.waiting
        while release.status == "waiting":
            time.sleep(_POLL_SECONDS)
            release = self.release(release.id)
            if release.waiting and release.waiting != said:
                say(f"waiting for {(said := release.waiting)}")
        return release

    def public_key(self) -> rest.PublicKey:
        return self.call(rest.PublicKey, "GET", address("release-key"))

    def resume(self, file: Blob, partial: Path) -> None:
        """Adds to `partial` what it lacks. Checking its hash is left to the caller."""

        def attempt() -> None:
            with partial.open("ab") as output:
                size = output.tell()
                if size >= file.size_bytes:
                    return
                headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={size}-"} if size else {})
                with self.stream("GET", address("release-files", file.sha256), headers=headers) as reply:
                    if reply.status_code != 206:
                        size = output.truncate(0)
                    for chunk in reply.iter_bytes():
                        size += output.write(chunk)
                        if size > file.size_bytes:
                            return

        self.persist(attempt)
