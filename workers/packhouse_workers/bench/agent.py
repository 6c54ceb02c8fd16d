"""A runner: attaches this machine to a server, and times what the server leases to it."""

import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packhouse_shared.bench.builds import REFERENCE_FOLDER, PackageWork
from packhouse_shared.bench.rest import Introduction, Lease, Offer, Outcome, Receipt, Report, Runner
from packhouse_shared.bench.results import Measurement, PackageResult
from packhouse_shared.errors import CancelledError, MachineError
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import hash_path
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers.bench.exclusive import exclusive
from packhouse_workers.bench.packages import available_runtimes, installed_versions, time_package
from packhouse_workers.bench.procedure import measure_peak, retry_noisy, time_case, worth_retrying
from packhouse_workers.bench.session import Session, Setup
from packhouse_workers.sandbox import Children
from packhouse_workers.sandbox.workspace import workspace

_POLL_SECONDS = 1.0
# Results are sent at least this often, between cases.
_REPORT_SECONDS = 0.25
# An idle runner gives its device's memory back after this long.
_IDLE_SECONDS = 30.0
# How long a batch may wait for a quiet core: about as long as it takes.
_PATIENCE_SECONDS = 2.0
_PEAK_TYPES = ("float32", "float16", "bfloat16")


class Server(Protocol):
    """Calls raise CancelledError once the server has forgotten this runner."""

    def attach(self, introduction: Introduction) -> Runner: ...
    def lease(self) -> Lease | None: ...
    def report(self, report: Report) -> Receipt: ...
    def download(self, sha256: str, file: Path) -> None: ...
    def heartbeat(self) -> None: ...
    def detach(self) -> None: ...


@dataclass
class Agent:
    server: Server
    name: str
    # Empty for the processor and the first accelerator.
    devices: Sequence[str]
    threads: int | None
    settings: WorkerSettings
    children: Children
    say: Callable[[str], None]
    _session: Session | None = None

    def serve(self) -> None:
        """Until it is interrupted."""
        try:
            introduction = self._introduce()
            while True:
                with suppress(CancelledError), self._attached(introduction):
                    self._work()
        finally:
            self._close_session()

    def _introduce(self) -> Introduction:
        if not self.devices:
            found = self._open(Setup(threads=self.threads)).available_devices
            self.devices = found[:2]
        offers = []
        for device in self.devices:
            with exclusive(self.settings.cache_dir, device, self.say):
                session = self._open(Setup(device, threads=self.threads))
                offers.append(Offer(device=session.device, peak=measure_peak(session, _PEAK_TYPES)))
            self.say(f"offering {session.device}")
        runtimes = available_runtimes()
        if not (self.children.isolated or self.settings.allow_unsandboxed):
            # Unlike the other formats, these hold a program that can read and write files.
            with_code = [name for name, row in FORMATS.items() if row.runs_code]
            runtimes = [runtime for runtime in runtimes if runtime not in with_code]
            self.say("there is no sandbox here, so .ptl packages need PACKHOUSE_ALLOW_UNSANDBOXED=1")
        versions = installed_versions() | {"python": platform.python_version()}
        return Introduction(name=self.name, devices=offers, runtimes=runtimes, versions=versions)

    @contextmanager
    def _attached(self, introduction: Introduction) -> Iterator[None]:
        runner, stopped = self.server.attach(introduction), threading.Event()
        self.say(f"attached as {runner.name}, with {', '.join(runner.abilities)}")

        def beat() -> None:
            while not stopped.wait(runner.heartbeat_seconds):
                self.server.heartbeat()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            self.server.detach()

    def _work(self) -> None:
        worked_at = time.monotonic()
        while True:
            lease = self.server.lease()
            if lease is None:
                if time.monotonic() > worked_at + _IDLE_SECONDS:
                    self._close_session()
                time.sleep(_POLL_SECONDS)
                continue
            self.say(f"benchmark {lease.benchmark_id}: {len(lease.cases) or len(lease.packages)} leased")
            for number, work in lease.packages.items():
                outcome = Outcome(number=number, packages=self._time_package(work))
                self.server.report(Report(benchmark_id=lease.benchmark_id, outcomes=[outcome]))
            if lease.cases:
                self._time_cases(lease)
            worked_at = time.monotonic()

    def _time_cases(self, lease: Lease) -> None:
        device = next(each for each in self.devices if each.startswith(lease.device))
        ready: dict[int, Measurement] = {}
        noisy: dict[int, Measurement] = {}

        def send(results: dict[int, Measurement]) -> list[int]:
            outcomes = [Outcome(number=number, measurement=each) for number, each in results.items()]
            results.clear()
            return self.server.report(Report(benchmark_id=lease.benchmark_id, outcomes=outcomes)).held

        with exclusive(self.settings.cache_dir, device, self.say):
            session, sent_at = self._open(Setup(device, lease.method, self.threads)), 0.0
            for number, case in lease.cases.items():
                result = time_case(session, case, lease.limits)
                (noisy if worth_retrying(result) else ready)[number] = result
                if time.monotonic() > sent_at + _REPORT_SECONDS:
                    if not send(ready):
                        return
                    sent_at = time.monotonic()
            retry_noisy(
                session,
                {number: lease.cases[number] for number in noisy},
                noisy,
                least_patience=_PATIENCE_SECONDS,
            )
            send(ready | noisy)

    def _time_package(self, work: PackageWork) -> list[PackageResult]:
        with workspace() as work_folder:
            folder = work_folder.resolve()
            for path in (work.path, *work.files):
                if folder not in (folder / path).resolve().parents:
                    return [work.unmeasured("failed", f"the file name {path!r} leads out of its folder")]
            try:
                for path, sha256 in work.files.items():
                    self.server.download(sha256, folder / path)
            except MachineError as error:
                return [work.unmeasured("failed", f"could not be downloaded: {error}")]
            package, reference = folder / work.path, folder / REFERENCE_FOLDER
            if not package.exists() or hash_path(package) != work.sha256:
                return [work.unmeasured("failed", "the files that arrived are not the manifest's package")]
            with exclusive(self.settings.cache_dir, "cpu", self.say):
                results = time_package(
                    self.children, work, package, reference if reference.exists() else None
                )
        for check in filter(None, (result.verification for result in results)):
            check.level = "device"
        return results

    def _open(self, setup: Setup) -> Session:
        if self._session is None or self._session.setup != setup:
            self._close_session()
            self._session = Session(setup)
        return self._session

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
