"""What a child tells its parent: one JSON pair `[kind, value]` a line, which the parent doesn't trust."""

import json
import os
import re
import socket
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

from packhouse_shared.errors import InputError, MachineError, PackhouseError, RefusedError

CHANNEL_FD = 3
MAX_MESSAGE_BYTES = 32 * 10**6
MAX_PROGRESS_BYTES = 16 * 10**6
MAX_LOG_BYTES = 2 * 10**6
MAX_LOG_LINES = 20_000
MAX_LINE_BYTES = 4000
_MAX_TEXT = 20_000
_MAX_CAUSES = 200
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

_lock = threading.Lock()
_pipe: BinaryIO | None = None


def connect() -> None:
    global _pipe
    _pipe = open(CHANNEL_FD, "wb")  # noqa: SIM115  (open until the process ends)


def hand_over(fd: int) -> None:
    """Moves a descriptor to the parent, which takes one only with the first message."""
    with socket.socket(fileno=os.dup(CHANNEL_FD)) as line:
        socket.send_fds(line, [b" "], [fd])
    os.close(fd)


def send(kind: str, value: Any = None) -> None:
    if _pipe is not None:
        line = json.dumps([kind, value]).encode() + b"\n"
        with _lock:
            _pipe.write(line)
            _pipe.flush()


def progress(**fields: Any) -> None:
    """Sends the fields to the errand's `on_progress`. Outside a child it does nothing."""
    send("progress", fields)


def _printable(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError("expected text")
    return _UNPRINTABLE.sub("", text[:_MAX_TEXT]) + ("…" if len(text) > _MAX_TEXT else "")


class Log:
    """Cuts a child's output into printable lines, up to a limit."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._partial = b""
        self._bytes = self._lines = 0
        self._full = False

    def feed(self, data: bytes) -> None:
        if self._full:
            return
        *lines, partial = re.split(rb"[\r\n]", self._partial + data)
        self._partial = partial[: MAX_LINE_BYTES + 1]
        for line in filter(None, lines):
            self._bytes += min(len(line), MAX_LINE_BYTES)
            self._lines += 1
            if self._bytes > MAX_LOG_BYTES or self._lines > MAX_LOG_LINES:
                self._full = True
                self._on_line("[too much output: the rest is dropped]")
                return
            text = _printable(line[:MAX_LINE_BYTES].decode(errors="replace"))
            self._on_line(text + ("…" if len(line) > MAX_LINE_BYTES else ""))


class Inbox:
    """The parent's end. Only what comes before `ready` was written before the errand's code could run."""

    def __init__(self, on_progress: Callable[[dict[str, Any]], None], *, confined: bool) -> None:
        self._on_progress = on_progress
        self._confined = confined
        self._partial = bytearray()
        self._progress_bytes = 0
        self.ready = False
        self.returned = False
        self.result: Any = None
        self.error: PackhouseError | None = None

    def feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._partial = self._partial + end, bytearray()
            self._receive(line)
        self._partial += rest
        if len(self._partial) > MAX_MESSAGE_BYTES:
            raise RefusedError(f"The model's process sent a message of over {MAX_MESSAGE_BYTES:,} bytes")

    def _receive(self, line: bytearray) -> None:
        try:
            kind, value = json.loads(line)
            if kind == "ready":
                self.ready = True
            elif kind == "result":
                self.returned, self.result = True, value
            elif kind == "error":
                self.error = self._error(value)
            elif kind != "progress" or not isinstance(value, dict):
                raise ValueError(kind)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise RefusedError("The model's process sent a malformed message") from None
        if kind == "progress":
            self._progress_bytes += max(len(line), 200)  # bounds their number too
            if self._progress_bytes <= MAX_PROGRESS_BYTES:
                self._on_progress(value)

    def _error(self, data: dict[str, Any]) -> PackhouseError:
        causes = [
            {key: _printable(text) for key, text in cause.items() if text is not None}
            for cause in data["causes"][:_MAX_CAUSES]
        ]
        message = _printable(data["message"])
        if (omitted := len(data["causes"]) - len(causes)) > 0:
            message += f" ({omitted:,} more causes are not shown)"
        error = PackhouseError.from_json({"kind": data["kind"], "message": message, "causes": causes})
        if not self.ready:
            return MachineError(f"A child process could not start: {message}")
        if self._confined and not isinstance(error, RefusedError | InputError):
            return RefusedError(message, error.causes)  # a model can't ask to be tried again
        return error
