"""The parent's handle on the warm process that zygote.py runs."""

import json
import os
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from packhouse_shared.errors import MachineError
from packhouse_workers.sandbox.channel import Log

REQUEST_BYTES = 2048
# fmt: off
_ALLOWED_VARIABLES = (
    "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME",
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
)
# fmt: on


def _environment(home: str | None) -> dict[str, str]:
    """`home` is given for confined children, which inherit only the allowed variables."""
    variables = dict(os.environ)
    if home:
        variables = {name: variables[name] for name in _ALLOWED_VARIABLES if name in variables}
        variables |= {"HOME": home, "TMPDIR": home, "USER": "packhouse", "HF_HUB_OFFLINE": "1"}
        variables |= {"PATH": "/usr/bin:/bin", "PYTHONUSERBASE": site.getuserbase()}
    # ExecuTorch may look for flatc on PATH, and the environment need not be activated.
    variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), variables.get("PATH", os.defpath)])
    # Children run side by side, and a thread that spins while it waits takes a core from another.
    variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return variables | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


class WarmParent:
    """A process that forks children on request."""

    def __init__(self, *, confine: bool, fresh: bool, workspace: Path | None) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="packhouse-home-", dir=workspace) if confine else None
        self._control, theirs = socket.socketpair()
        self._noise: deque[str] = deque(maxlen=1000)
        self._sending = threading.Lock()
        started: Future[subprocess.Popen[bytes]] = Future()
        threading.Thread(target=self._host, args=(theirs, fresh, started), daemon=True).start()
        self._process = started.result()

    def _host(self, control: socket.socket, fresh: bool, started: Future[subprocess.Popen[bytes]]) -> None:
        """The process dies with the thread that started it, so this one stays as long as it lives."""
        mode = "fresh" if fresh else "fork"
        try:
            with control:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"{__package__}.zygote", str(os.getpid()), mode],
                    stdin=control.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=_environment(self._home.name if self._home else None),
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
        except Exception as error:
            started.set_exception(MachineError(f"A child process could not start: {error}"))
            return
        started.set_result(process)
        assert process.stdout
        log = Log(self._noise.append)
        with process:
            while data := os.read(process.stdout.fileno(), 65536):
                log.feed(data)

    def request(self, modules: Sequence[str], fds: Sequence[int] = ()) -> None:
        """Asks it to import the modules and then, given an errand's descriptors, to fork."""
        names = json.dumps(list(modules)).encode()
        if len(names) > REQUEST_BYTES:
            self.request(modules[:1])
            return self.request(modules[1:], fds)
        # If it has died, the errand finds its lifeline closed.
        with self._sending, suppress(OSError):
            if fds:
                socket.send_fds(self._control, [names.ljust(REQUEST_BYTES)], fds)
            else:
                self._control.sendall(names.ljust(REQUEST_BYTES))
        return None

    def noise(self) -> Iterator[str]:
        """What imports have printed since it was last asked."""
        with suppress(IndexError):
            while True:
                yield self._noise.popleft()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None and self._control.fileno() != -1

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._sending:
            self._control.close()
        if self._home:
            self._home.cleanup()
