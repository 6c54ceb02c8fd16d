"""Whether this machine can sandbox, found by trying."""

import functools
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from packhouse_shared.errors import MachineError
from packhouse_workers.sandbox import confinement


@dataclass(frozen=True)
class SandboxSupport:
    available: bool
    reason: str


def _probe(folder: Path) -> None:
    inside, outside = folder / "inside", folder / "outside"
    inside.mkdir()
    outside.touch()
    try:
        confinement.enter(inside, [])
        (inside / "file").touch()
    except (MachineError, OSError) as error:
        sys.exit(str(error))
    for what, attempt in (("read a file outside it", outside.read_bytes), ("make a socket", socket.socket)):
        try:
            attempt()
        except PermissionError:
            continue
        sys.exit(f"a process in the sandbox could still {what}")


@functools.cache
def sandbox_support() -> SandboxSupport:
    with tempfile.TemporaryDirectory(prefix="packhouse-probe-") as folder:
        code = f"import sys, {__name__} as support; support._probe(support.Path(sys.argv[1]))"
        probe = subprocess.run(
            [sys.executable, "-P", "-c", code, folder],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if probe.returncode == 0:
        return SandboxSupport(True, "Landlock and seccomp are enforced")
    reason = probe.stderr.strip().rpartition("\n")[2]
    return SandboxSupport(False, reason or f"the probe ended with status {probe.returncode}")
