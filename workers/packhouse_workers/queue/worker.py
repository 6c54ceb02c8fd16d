"""Claims jobs and sees each to an end. The embedded loop and Celery only decide when to call it."""

import importlib
import os
import socket
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

from pydantic import ValidationError
from structlog.contextvars import bound_contextvars

from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import CancelledError, InputError, MachineError, PackhouseError
from packhouse_shared.logs import log
from packhouse_shared.records import access, jobs, trials
from packhouse_shared.records.database import Database
from packhouse_shared.records.jobs import Attempt, Claim, LeaseLost
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_shared.store import open_store
from packhouse_workers.pipeline import Pipeline, StageCache
from packhouse_workers.queue.job import Job
from packhouse_workers.queue.lease import Lease
from packhouse_workers.queue.transfer import Transfer
from packhouse_workers.queue.trial import Trials
from packhouse_workers.sandbox import Children, sandbox_support
from packhouse_workers.sandbox.workspace import workspace

_HAND_BACK_SECONDS = 5


class Worker:
    """Safe to share between threads."""

    def __init__(self, settings: ServiceSettings, queues: Collection[str]) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.database = Database(settings)
        self.stopping = threading.Event()
        self._settings, self._queues, self._limits = settings, queues, WorkerSettings()
        self._store = open_store(settings)
        try:
            self._pipeline = cast(Pipeline, importlib.import_module(settings.pipeline))
        except ImportError as error:
            raise InputError(f"PACKHOUSE_PIPELINE: {error}") from None
        self._cache = StageCache.open(self._limits, log.warning)
        self._leases: set[Lease] = set()
        self._changed = threading.Condition()

    @contextmanager
    def running(self) -> Iterator[None]:
        """On the way out, jobs that still run are handed back."""
        with ExitStack() as stack:
            self._folder = stack.enter_context(workspace(self._settings.data_dir / "work"))
            self._children = Children(self._limits, confine=True, workspace=self._folder)
            stack.enter_context(self._children).warm(self._pipeline.PRELOAD)
            if not self._children.isolated:
                fate = "run unconfined" if self._may_run_code() else "are refused"
                log.warning(
                    f"no sandbox here, so sources that can run code {fate}", reason=sandbox_support().reason
                )
            log.info(
                "worker ready", worker=self.name, queues=list(self._queues), sandbox=self._children.isolated
            )
            try:
                yield
            finally:
                self.stopping.set()
                with self._changed:
                    for lease in self._leases:
                        lease.cancel.set()
                self.wait_until_idle(_HAND_BACK_SECONDS)

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._leases, seconds)

    def run_next(self) -> list[str] | None:
        """Gives the queues that the job's end put work in, or None if there was no job to run."""
        if not self.stopping.is_set() and self._run_trial():
            return []
        with self._changed:
            if self.stopping.is_set():
                return None
            try:
                with self.database.write() as connection:
                    claim = jobs.claim(connection, self._settings, self._queues, self.name)
            except MachineError:
                return None  # The reconciler reports it, and wakes us when the database is back.
            if claim is None:
                return None
            lease = Lease(self._settings, self.database, claim)
            self._leases.add(lease)
        try:
            with (
                lease,
                bound_contextvars(build_id=claim.build_id, target=claim.target, attempt=claim.attempt),
            ):
                return self._see_through(claim, lease)
        except PackhouseError as error:
            log.warning("job abandoned", build_id=claim.build_id, target=claim.target, reason=error.message)
        except Exception:
            log.exception("job abandoned", build_id=claim.build_id, target=claim.target)
        finally:
            with self._changed:
                self._leases.remove(lease)
                self._changed.notify_all()
        return []

    def _run_trial(self) -> bool:
        seconds = self._settings.lease_seconds
        try:
            with self.database.write() as connection:
                trial = trials.claim(connection, self._queues, seconds)
            if trial:
                parts = (self.database, self._store, self._children, self._folder)
                Trials(*parts, seconds, self.stopping, self._admit).see_through(trial)
        except MachineError:
            return False  # Its page says that it was lost.
        return trial is not None

    def _see_through(self, claim: Claim, lease: Lease) -> list[str]:
        log.info("job started", project=claim.project, waited_seconds=round(claim.waited_seconds, 3))
        started = time.monotonic()
        failure: PackhouseError | None
        try:
            with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
                outcome = self._job(claim, lease, Path(folder)).run()
            woken = lease.persist(lambda: lease.write(lambda attempt: attempt.finish(outcome, lease.tally())))
            seconds = round(time.monotonic() - started, 3)
            log.info("job ended", passed=outcome.passed, reused=outcome.reused, seconds=seconds)
            return woken
        except LeaseLost:
            raise
        except CancelledError as error:
            failure = lease.reason if lease.cancel.is_set() else MachineError(error.message)
        except PackhouseError as error:
            failure = error
        except OSError as error:
            failure = MachineError(f"the worker's disk or system failed: {error.strerror}")
        except Exception as error:
            log.exception("job crashed")
            failure = MachineError(f"the worker failed with {type(error).__name__}; its log has the cause")
        if isinstance(failure, LeaseLost):
            raise failure
        if failure is None:
            log.info("job handed back")
            return lease.write(Attempt.release)
        log.warning("job failed", kind=type(failure).__name__, error=failure.message)
        return lease.persist(lambda: lease.write(lambda attempt: attempt.fail(failure)))

    def _job(self, claim: Claim, lease: Lease, folder: Path) -> Job:
        try:
            config = BuildConfig.model_validate(claim.config)
        except ValidationError:
            raise MachineError(f"worker {self.name} is too old to read this config") from None
        self._admit(config)
        transfer = Transfer(self.database, self._store, claim.project, lease)
        return Job(claim, config, lease, transfer, folder, self._children, self._pipeline, self._cache)

    def _admit(self, config: BuildConfig) -> None:
        if config.source.runs_code and not self._may_run_code():
            raise InputError(
                f"This source can run code, and the worker has no sandbox: {sandbox_support().reason}. "
                "Its operator can allow that with PACKHOUSE_ALLOW_UNSANDBOXED=true"
            )

    def _may_run_code(self) -> bool:
        if self._children.isolated or self._limits.allow_unsandboxed:
            return True
        # A server without tokens takes code only from its owner, which the API sees to.
        with self.database.read() as connection:
            return access.is_open(connection, self._settings)
