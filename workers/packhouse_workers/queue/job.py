"""One job's work: take an earlier result, or fetch its files, call the pipeline and store what it made."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packhouse_shared.config import BuildConfig, Gates
from packhouse_shared.events import Event
from packhouse_shared.hashing import fingerprint
from packhouse_shared.manifest import CaptureRecord, TargetResult
from packhouse_shared.records import blobs, jobs
from packhouse_shared.records.jobs import Claim, Outcome
from packhouse_workers.queue.lease import Lease
from packhouse_workers.queue.transfer import Transfer
from packhouse_workers.sandbox import Children


@dataclass
class Job:
    claim: Claim
    config: BuildConfig
    lease: Lease
    transfer: Transfer
    folder: Path
    children: Children
    # The module that PACKHOUSE_PIPELINE names.
    pipeline: Any
    # Results are reused only between workers on which this is the same.
    toolchain: str
    # The worker's stage cache, where its pipeline has one.
    cache: Any = None

    def run(self) -> Outcome:
        submitted = self._files(blobs.SUBMITTED)
        return self._package(self.claim.target, submitted) if self.claim.target else self._capture(submitted)

    def _capture(self, submitted: blobs.Files) -> Outcome:
        source = self.config.source
        # What a hub's branch or tag points to can change, and only a capture finds out.
        in_folder = any(name.startswith(f"{source.huggingface}/") for name in submitted)
        movable = source.huggingface and not in_folder and not source.is_pinned
        captured = self.config.model_copy(update={"targets": [], "gates": Gates(), "benchmarks": []})
        key = None if movable else self._key(captured, submitted)
        if key and (earlier := self._earlier(key, "capture")):
            return earlier
        root, made = self.transfer.fetch(submitted, self.folder / "in"), self.folder / "out"
        made.mkdir()
        # The cache would have this process open whatever files a script says that it has read.
        context = self._context(cached=not source.python)
        record: CaptureRecord = self.pipeline.capture(self.config, root, made, context)
        return Outcome(record.model_dump_json(), self.transfer.keep(made), reuse_key=key)

    def _package(self, target: str, submitted: blobs.Files) -> Outcome:
        record = self.lease.read(lambda connection: jobs.capture_record(connection, self.claim.build_id))
        alone = self.config.model_copy(update={"targets": [self.config.target(target)]})
        key = self._key(alone, submitted, record.source.model_dump(), record.tools)
        if earlier := self._earlier(key, "package"):
            return earlier
        capture, made = (
            self.transfer.fetch(self._files(blobs.CAPTURE), self.folder / "in"),
            self.folder / "out",
        )
        made.mkdir()
        result: TargetResult = self.pipeline.package(self.config, target, capture, made, self._context())
        return Outcome(result.model_dump_json(), self.transfer.keep(made), result.failure is None, key)

    def _context(self, cached: bool = True) -> Any:
        context = self.pipeline.Context(self.children, self.lease.report, self.lease.log, self.lease.cancel)
        if not (cached and self.cache):
            return context
        return replace(context, cache=replace(self.cache, scope=self.claim.project))

    def _files(self, job: int) -> dict[str, str]:
        return self.lease.read(lambda connection: blobs.attached(connection, self.claim.build_id, job))

    def _key(self, config: BuildConfig, submitted: blobs.Files, *more: Any) -> str:
        return fingerprint(
            self.toolchain, self.claim.target, config.to_json(), sorted(submitted.items()), *more
        )

    def _earlier(self, key: str, stage: str) -> Outcome | None:
        outcome = self.lease.read(
            lambda connection: jobs.earlier_outcome(connection, self.claim.project, key)
        )
        if outcome:
            self.lease.report(
                Event(stage=stage, status="finished", target=self.claim.target, message="cached")
            )
        return outcome
