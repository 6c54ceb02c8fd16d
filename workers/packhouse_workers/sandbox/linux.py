"""The Linux system calls that Python doesn't wrap."""

import ctypes
import os
import signal
import sys
from typing import Any

libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: Any) -> int:
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, first: int, second: Any = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def die_with(parent: int) -> None:
    """Linux sends the signal when the *thread* that started this process ends."""
    if sys.platform == "linux":
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
