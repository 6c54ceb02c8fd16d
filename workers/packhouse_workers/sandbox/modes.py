"""Does a confined child's `fchmod` for it, on its own files only.

Landlock doesn't govern modes and a filter can't see paths, so the child may not change one itself.
Yet C++'s `copy_file`, with which coremltools writes a package, makes each file unreadable and then calls it.
"""

import fcntl
import os
import select
import stat
import struct
from contextlib import suppress
from pathlib import Path

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST = struct.Struct("QI20xI4xI36x")  # seccomp_notif: id, thread, and the first two arguments
_REPLY = struct.Struct("Q16x")


def _apply(thread: int, fd: int, mode: int, folder: Path) -> None:
    pinned = os.open(f"/proc/{thread}/fd/{fd}", os.O_PATH)  # the child can't swap the file after this
    try:
        path, status = f"/proc/self/fd/{pinned}", os.fstat(pinned)
        if (
            stat.S_ISREG(status.st_mode)
            and status.st_nlink == 1
            and folder in Path(os.readlink(path)).parents
        ):
            os.chmod(path, mode & 0o755 | 0o600)
    finally:
        os.close(pinned)


def answer(listener: int, folder: Path) -> bool:
    """Serves one call, which succeeds whether or not it changed anything. False once the child is gone."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    events = sum(flags for _, flags in poll.poll(0))
    if events & select.POLLIN:
        with suppress(OSError):  # the caller may be killed at any step
            request = bytearray(_REQUEST.size)
            fcntl.ioctl(listener, _RECEIVE, request)
            call, thread, fd, mode = _REQUEST.unpack(request)
            with suppress(OSError):
                _apply(thread, fd, mode, folder)
            fcntl.ioctl(listener, _SEND, _REPLY.pack(call))
    return not events & select.POLLHUP
