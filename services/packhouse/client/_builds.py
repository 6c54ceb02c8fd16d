"""Builds, from submission to download."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import httpx

from packhouse.client._files import Files
from packhouse.client._session import address
from packhouse_shared import outdir, rest
from packhouse_shared.config import LoadedConfig, bundle
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.events import Event

_REOPEN_SECONDS = 0.2


class Client(Files):
    def submit(
        self,
        config: dict[str, Any],
        files: Mapping[str, str] | None = None,
        priority: rest.Priority = rest.Priority.NORMAL,
        config_text: str | None = None,
    ) -> rest.Build:
        """`files` gives the hash of each uploaded file, by the path that the config uses."""
        body = {"config": config, "files": dict(files or {}), "priority": priority}
        if config_text and len(config_text) <= rest.MAX_CONFIG_TEXT:
            body["config_text"] = config_text
        return self.create(rest.Build, "/v1/builds", body)

    def submit_config(
        self, loaded: LoadedConfig, priority: rest.Priority = rest.Priority.NORMAL
    ) -> rest.Build:
        """Uploads the files that the config names, then submits it."""
        bundled = bundle(loaded)
        if len(bundled.files) + len(bundled.made) > rest.MAX_FILES:
            raise InputError(
                f"the config names {len(bundled.files):,} files; the limit is {rest.MAX_FILES:,}"
            )
        hashes = {name: self.upload(file) for name, file in bundled.files.items()}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in bundled.made.items():
                Path(folder, name).write_bytes(content)
                hashes[name] = self.upload(Path(folder, name))
        return self.submit(
            bundled.config,
            hashes,
            priority,
            loaded.document.text,
        )

    def build(self, build_id: str) -> rest.Build:
        return self.call(rest.Build, "GET", address("builds", build_id))

    def builds(self, status: str | None = None, name: str | None = None) -> Iterator[rest.BuildSummary]:
        """Newest first."""
        return self.pages(
            rest.Page[rest.BuildSummary], "/v1/builds", status=status or None, name=name or None
        )

    def cancel(self, build_id: str) -> rest.Build:
        return self.call(rest.Build, "POST", address("builds", build_id, "cancel"))

    def jobs(self, build_id: str) -> list[rest.Job]:
        return list(self.pages(rest.Page[rest.Job], address("builds", build_id, "jobs")))

    def logs(self, build_id: str, after: int = 0) -> list[str]:
        text = self.request("GET", address("builds", build_id, "logs"), params={"after": after}).text
        return text.split("\n")[:-1]

    def artifacts(self, build_id: str) -> list[rest.Artifact]:
        return list(self.pages(rest.Page[rest.Artifact], address("builds", build_id, "artifacts")))

    def wait(self, build_id: str, on_event: Callable[[Event], None] = lambda _: None) -> rest.Build:
        """Reports each event once, however often the connection breaks."""
        seen = 0
        ended = False

        def listen() -> None:
            nonlocal seen, ended
            heard = False
            try:
                with self.stream(
                    "GET", address("builds", build_id, "events"), params={"after": seen}
                ) as response:
                    for fields in _server_events(response.iter_bytes()):
                        heard = True
                        if fields.get("event") == "end":
                            ended = True
                        elif "id" in fields:
                            on_event(Event.model_validate_json(fields["data"]))
                            seen = int(fields["id"])
            except httpx.RequestError:
                # A stream that spoke ended the last outage, so this one gets a full wait of its own.
                if not heard:
                    raise

        while True:
            self.persist(listen)
            if ended:
                return self.build(build_id)
            time.sleep(_REOPEN_SECONDS)

    def download(self, build_id: str, out: Path) -> None:
        """Leaves `out` as `packhouse build` would, or untouched if anything fails to arrive."""
        with outdir.claim(out) as output:
            self.download_to(build_id, output)

    def download_to(
        self, build_id: str, output: outdir.Output, reporter: outdir.Reporter | None = None
    ) -> None:
        artifacts = self.artifacts(build_id)
        if all(artifact.path != MANIFEST_FILE for artifact in artifacts):
            raise InputError(f"build {build_id} has no manifest: it is {self.build(build_id).status}")
        with output.folder.writing():
            folder = output.folder.scratch()
            for artifact in artifacts:
                name = PurePosixPath(artifact.path)
                if name.is_absolute() or ".." in name.parts or "\\" in artifact.path:
                    raise MachineError(
                        f"the server named a file outside the output folder: {artifact.path!r}"
                    )
                path = address("builds", build_id, "artifacts", *name.parts)
                self.fetch(path, artifact.sha256, folder / name, artifact.url)
        output.publish(folder, reporter)


def _server_events(chunks: Iterator[bytes]) -> Iterator[dict[str, str]]:
    """Splits on newlines alone, as a message may hold Unicode's other line breaks."""
    pending = b""
    for chunk in chunks:
        *whole, pending = (pending + chunk).split(b"\n\n")
        for event in whole:
            lines = (line.partition(": ") for line in event.decode().split("\n"))
            yield {name: value for name, _, value in lines}
