"""One job's work: take an earlier result, or fetch its files, call the pipeline and store what it made."""

from dataclasses import dataclass, replace
from pathlib import Path

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.left_behind import add_stand_ins
from packhouse_shared.events import Event
from packhouse_shared.hashing import hash_listing
from packhouse_shared.records import blobs, jobs
from packhouse_shared.records.jobs import Claim, Outcome
from packhouse_workers.pipeline import Context, Pipeline, StageCache, keys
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
    pipeline: Pipeline
    cache: StageCache

    def run(self) -> Outcome:
        return self._package(self.claim.target) if self.claim.target else self._capture()

    def _capture(self) -> Outcome:
        source, submitted = self.config.source, self._files(blobs.SUBMITTED)
        # What a hub's branch or tag points to can change, and only a capture finds out.
        in_folder = any(name.startswith(f"{source.huggingface}/") for name in submitted)
        movable = source.huggingface and not in_folder and not source.is_pinned
        key = None if movable else keys.capture_key(self.config, hash_listing(submitted))
        if key and (earlier := self._earlier(key, "capture")):
            return earlier
        root, made = self.transfer.fetch(submitted, self.folder / "in"), self.folder / "out"
        made.mkdir()
        add_stand_ins(root)
        record = self.pipeline.capture(self.config, root, made, self._context())
        return Outcome(record.model_dump_json(), self.transfer.keep(made), reuse_key=key)

    def _package(self, target: str) -> Outcome:
        captured = self._files(blobs.CAPTURE)
        key = keys.result_key(self.config, self.config.target(target), hash_listing(captured))
        if earlier := self._earlier(key, "package"):
            return earlier
        capture, made = self.transfer.fetch(captured, self.folder / "in"), self.folder / "out"
        made.mkdir()
        result = self.pipeline.package(self.config, target, capture, made, self._context())
        return Outcome(result.model_dump_json(), self.transfer.keep(made), result.failure is None, key)

    def _context(self) -> Context:
        cache = replace(self.cache, scope=self.claim.project)
        return Context(self.children, self.lease.report, self.lease.log, self.lease.cancel, cache)

    def _files(self, job: int) -> dict[str, str]:
        return self.lease.read(lambda connection: blobs.attached(connection, self.claim.build_id, job))

    def _earlier(self, key: str, stage: str) -> Outcome | None:
        outcome = self.lease.read(
            lambda connection: jobs.earlier_outcome(connection, self.claim.project, key)
        )
        if outcome:
            self.lease.report(
                Event(stage=stage, status="finished", target=self.claim.target, message="cached")
            )
        return outcome
