"""Clients for benchmarks: one for those who ask for them, and one for the runners that do them."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import httpx
from pydantic import RootModel

from packhouse.client._files import Files
from packhouse.client._session import Interrupted, RequestError, address
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.rest import Assignment, Benchmark, Introduction, Lease, Receipt, Report, Runner
from packhouse_shared.bench.results import PackageResult, Run
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import CancelledError, MachineError, PackhouseError
from packhouse_shared.rest import ACTIVE, Page

_POLL_SECONDS = 0.5


class BenchmarkClient(Files):
    def submit_cases(self, cases: Sequence[Case], options: BenchmarkConfig) -> Benchmark:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "cases.jsonl")
            file.write_text("".join(json.dumps(vars(case)) + "\n" for case in cases), encoding="utf-8")
            return self._create(options, files={file.name: self.upload(file)})

    def submit_build(self, build_id: str, options: BenchmarkConfig) -> Benchmark:
        return self._create(options, build_id=build_id)

    def _create(self, options: BenchmarkConfig, **source: object) -> Benchmark:
        return self.create(
            Benchmark, "/v1/benchmarks", {"options": options.model_dump(mode="json"), **source}
        )

    def benchmarks(self, build_id: str | None = None, limit: int = 50) -> list[Benchmark]:
        """Newest first."""
        return list(islice(self.pages(Page[Benchmark], "/v1/benchmarks", build_id=build_id or None), limit))

    def wait(self, benchmark_id: str, patience_seconds: float, say: Callable[[str], None]) -> Benchmark:
        """Gives up once no runner could go on for `patience_seconds`. The benchmark stays queued."""
        said, able_at = None, time.monotonic()
        while (
            benchmark := self.call(Benchmark, "GET", address("benchmarks", benchmark_id))
        ).status in ACTIVE:
            if not benchmark.waiting:
                able_at = time.monotonic()
            elif time.monotonic() - able_at > patience_seconds:
                raise MachineError(
                    f"{benchmark.waiting}; to go on waiting: packhouse benchmarks wait {benchmark.id}"
                )
            if (news := benchmark.waiting or f"{benchmark.done:,} of {benchmark.total:,} done") != said:
                say(said := news)
            time.sleep(_POLL_SECONDS)
        return benchmark

    def results(self, benchmark_id: str) -> Run:
        return self.call(RootModel[Run], "GET", address("benchmarks", benchmark_id, "results")).root

    def package_results(self, sha256: str, runner: str | None = None) -> list[PackageResult]:
        return list(self.pages(Page[PackageResult], "/v1/benchmarks/packages", sha256=sha256, runner=runner))

    def cancel(self, benchmark_id: str) -> Benchmark:
        return self.call(Benchmark, "POST", address("benchmarks", benchmark_id, "cancel"))

    def runners(self) -> list[Runner]:
        return list(self.pages(Page[Runner], "/v1/runners"))


class RunnerClient(Files):
    """Once the server has forgotten the runner or taken its work away, calls raise CancelledError."""

    _own = ""

    def attach(self, introduction: Introduction) -> Runner:
        runner = self.call(Runner, "POST", "/v1/runners", json=introduction.model_dump(mode="json"))
        self._own = f"/v1/runners/{runner.id}"
        return runner

    def lease(self) -> Lease | None:
        with _known():
            return self.call(Assignment, "POST", f"{self._own}/lease").lease

    def report(self, report: Report) -> Receipt:
        with _known():
            return self.call(Receipt, "POST", f"{self._own}/results", json=report.model_dump(mode="json"))

    def download(self, sha256: str, file: Path) -> None:
        with _known():
            self.fetch(f"{self._own}/file?sha256={sha256}", sha256, file)

    def heartbeat(self) -> None:
        self._try_once("POST", f"{self._own}/heartbeat")

    def detach(self) -> None:
        self._try_once("DELETE", self._own)

    def _try_once(self, method: str, path: str) -> None:
        with (
            suppress(httpx.HTTPError, Interrupted, PackhouseError),
            self.stream(method, path, timeout=10) as reply,
        ):
            reply.read()


@contextmanager
def _known() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.status == httpx.codes.NOT_FOUND:
            raise CancelledError(error.message) from None
        raise
