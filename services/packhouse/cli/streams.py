"""Keeps stdout and stderr from failing a command that did its work."""

import io
import sys
from contextlib import suppress
from typing import Any, TextIO


class _Output(io.FileIO):
    """Once its reader has left, as `head` does, it drops the rest, so the exit code is still the verdict."""

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        try:
            with suppress(BrokenPipeError):
                while rest:
                    rest = rest[super().write(rest) or 0 :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, "the output") from None
        return len(data)


def _prepared(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if not stream.isatty():
        stream = io.TextIOWrapper(_Output(stream.fileno(), "w", closefd=False), stream.encoding)
    # The encoding may lack a name's letters. Whole lines keep both streams in order in a CI log.
    stream.reconfigure(errors="backslashreplace", line_buffering=True)
    return stream


def prepare() -> None:
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)
