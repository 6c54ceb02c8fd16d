"""Runs cases in a child process, so that one that crashes or hangs the device fails alone."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import IO, Any, Self

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Device, Measurement, Method
from packhouse_shared.bench.sampling import CONTENDED
from packhouse_shared.bench.schedule import DEFAULT_TIMEOUT_SECONDS
from packhouse_shared.errors import MachineError, PackhouseError

_START_SECONDS = 600.0
# glibc otherwise gives large blocks back to the kernel, by a rule that depends on earlier cases. The cost of
# faulting them in again would swamp many operators.
STEADY_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


@dataclass(frozen=True)
class Setup:
    device: str = "cpu"
    method: Method = field(default_factory=Method)
    threads: int | None = None
    memory_bytes: int | None = None


class _Lost(Exception):
    pass


class Session:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._child: subprocess.Popen[bytes] | None = None
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._best_probe_us = float("inf")
        greeting = self._start()
        self.device = Device(**greeting["device"])
        self.available_devices: list[str] = greeting["others"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        self._errors.close()

    def run(
        self, case: Case, timed: bool = True, timeout: float = DEFAULT_TIMEOUT_SECONDS, patience: float = 0.0
    ) -> Measurement:
        if self._child is None or self._child.poll() is not None:
            self._start()
        try:
            request = {"name": case.operator, "args": case.args, "timed": timed, "patience": patience}
            answer = self._ask(request, timeout + patience)
        except TimeoutError:
            return Measurement(status="failed", reason=f"stopped after {timeout:.3g} s", seconds=timeout)
        except _Lost as error:
            return Measurement(status="failed", reason=f"crashed: {error}")
        if not answer["usable"]:
            self._stop()
        self._best_probe_us = min(self._best_probe_us, answer["best_probe_us"] or self._best_probe_us)
        return self.review(Measurement(**answer["result"]))

    def review(self, result: Measurement) -> Measurement:
        """Only a later, quieter moment may show that the core was shared all through a measurement."""
        result.noisy |= self.was_contended(result)
        return result

    def was_contended(self, result: Measurement) -> bool:
        return (result.probe_us or 0) > CONTENDED * self._best_probe_us

    def _start(self) -> dict[str, Any]:
        self._stop()
        self._errors.seek(0)
        self._errors.truncate()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PACKHOUSE_")}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "packhouse_workers.bench.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=STEADY_ALLOCATOR | environment,
        )
        try:
            greeting = self._ask(asdict(self.setup), _START_SECONDS)
        except (TimeoutError, _Lost) as error:
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise MachineError(f"the timing process could not start: {said or error}") from None
        if "error" in greeting:
            self._stop()
            raise PackhouseError.from_json(greeting["error"])
        return greeting

    def _ask(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        child = self._child
        assert child and child.stdin and child.stdout
        with suppress(BrokenPipeError):
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
        if not select.select([child.stdout], [], [], min(timeout, 1e7))[0]:
            self._stop()
            raise TimeoutError("it gave no answer")
        if not (line := child.stdout.readline()).endswith(b"\n"):
            code = child.wait()
            self._stop()
            raise _Lost(
                f"its process ended with {signal.strsignal(-code) if code < 0 else f'exit code {code}'}"
            )
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _stop(self) -> None:
        if self._child:
            self._child.kill()
            # A process stuck in a driver can't be waited for.
            with suppress(subprocess.TimeoutExpired, ValueError, BrokenPipeError):
                self._child.communicate(timeout=10)
        self._child = None
