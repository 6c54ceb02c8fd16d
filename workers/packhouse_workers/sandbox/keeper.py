"""The parent of one child. Kills all that the child started, once it ends or the lifeline closes.

Runs as a script on a bare interpreter, so that it holds none of the warm parent's memory.
The lifeline is its standard input: a socket whose other end closes even if packhouse is killed.
"""

import _thread
import os
import sys
from contextlib import suppress

_SIGKILL = 9


def _kill(*pids: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, _SIGKILL)


def _adopted() -> list[int]:
    """Descendants that left the child's group come to this process, a subreaper, as their parents die."""
    if sys.platform != "linux":
        return []
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _watch_lifeline(child: int) -> None:
    with suppress(OSError):
        os.read(0, 1)
    _kill(-child, child)


def _keep(child: int) -> None:
    _thread.start_new_thread(_watch_lifeline, (child,))
    while (ended := os.wait())[0] != child:
        pass
    _kill(-child)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                _kill(*_adopted())
                os.wait()
    with suppress(OSError):
        os.write(0, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    _keep(int(sys.argv[1]))
    os._exit(0)
