"""Landlock: which files a process may open, and which processes it may inspect or signal."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from packhouse_workers.sandbox.linux import call

MIN_VERSION = 3  # the first that governs truncation
SIGNALS_VERSION = 6

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_EVERY_ACCESS = (1 << 15) - 1
_FILE_ACCESS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
# Leaves out making symbolic links, FIFOs, sockets and devices.
_WRITE = _READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 0b11


def version() -> int:
    return call("syscall", _CREATE_RULESET, 0, 0, 1)


def restrict(read: Iterable[Path], write: Iterable[Path], *, scope_signals: bool) -> None:
    """Binds the calling thread and all that it starts. Paths that don't exist are skipped."""
    attributes = struct.pack("QQQ", _EVERY_ACCESS, 0, _SCOPE_SOCKETS_AND_SIGNALS if scope_signals else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, access in ((read, _READ), (write, _WRITE)):
        for path in paths:
            try:
                fd = os.open(path, os.O_PATH)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            allowed = access if path.is_dir() else access & _FILE_ACCESS
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, fd), 0)
            os.close(fd)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
