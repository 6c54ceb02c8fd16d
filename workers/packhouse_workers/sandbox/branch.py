"""The parent's handle on a fork of the warm parent that has done an errand's first steps."""

import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

from packhouse_workers.sandbox.errand import HeadStart
from packhouse_workers.sandbox.warm import Forker, WarmParent

_TICK_SECONDS = 0.01


class Branch(Forker):
    """It sends its process id on one line, and an empty line once it is ready to fork."""

    def __init__(self, trunk: WarmParent, start: HeadStart, preload: Sequence[str]) -> None:
        control, theirs = socket.socketpair()
        super().__init__(control)
        self._heard = b""
        self._listening = threading.Lock()
        control.sendall(json.dumps(asdict(start)).encode() + b"\n")
        with theirs:
            trunk.request(preload, [theirs.fileno()])

    def becomes_ready(self, seconds: float, cancelled: Callable[[], bool]) -> bool:
        """False if it has died or takes too long. An errand then does those steps itself, and tells why."""
        deadline = time.monotonic() + seconds
        while not cancelled():
            if not self._listen():
                return False
            if self._heard.endswith(b"\n\n"):
                return True
            if time.monotonic() > deadline:
                self.close()
            time.sleep(_TICK_SECONDS)
        return False

    def _listen(self) -> bool:
        """Whether it still lives."""
        with self._listening:
            try:
                while data := self._control.recv(64, socket.MSG_DONTWAIT):
                    self._heard += data
            except BlockingIOError:
                return True
            except OSError:
                pass
            return False

    def close(self) -> None:
        # While it holds the socket, the id is still its own.
        if self._listen() and self._heard:
            with suppress(OSError):
                os.kill(int(self._heard), signal.SIGKILL)
        super().close()
