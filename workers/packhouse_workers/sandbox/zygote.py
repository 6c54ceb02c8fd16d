"""The warm parent: imports the heavy modules once, then forks a keeper and a child for each errand.

It sees only module names. An errand's order goes straight to its child, so no later child inherits it.
"""

import ctypes
import gc
import importlib
import json
import os
import re
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from packhouse_workers.sandbox import child, keeper, linux
from packhouse_workers.sandbox.channel import CHANNEL_FD
from packhouse_workers.sandbox.warm import REQUEST_BYTES


def _stop_openmp() -> None:
    """A fork keeps no threads, and OpenMP would wait for ever on a pool that an import had started."""
    with suppress(OSError), open("/proc/self/maps") as maps:
        # Wheels bundle their own copies, under names of their own.
        for library in set(re.findall(r"/.*/libgomp[^/\s]*$", maps.read(), re.MULTILINE)):
            with suppress(OSError, AttributeError):
                ctypes.CDLL(library, mode=os.RTLD_NOLOAD).omp_pause_resource_all(2)


def _preload(modules: list[str]) -> None:
    missing = [name for name in modules if name not in sys.modules]
    if not missing:
        return
    gc.disable()
    for name in missing:
        with suppress(Exception):  # the child that needs it tries again, and reports why
            importlib.import_module(name)
    gc.freeze()  # or each child's collector would visit, and so copy, every page
    _stop_openmp()
    child.flush()
    gc.enable()


def _become_child(order: int, output: int, channel: int, parent: int, *, fresh: bool) -> NoReturn:
    os.setpgid(0, 0)
    linux.die_with(parent)
    for source, target in ((order, 0), (output, 1), (output, 2), (channel, CHANNEL_FD)):
        os.dup2(source, target)
    # Objects made by imports still own their numbers, so these are disarmed rather than freed for reuse.
    null = os.open(os.devnull, os.O_RDONLY)
    for fd in map(int, os.listdir("/dev/fd")):
        if fd > CHANNEL_FD and fd != null:
            os.dup2(null, fd, inheritable=False)
    if fresh:
        os.execv(sys.executable, [sys.executable, "-P", "-c", f"import {child.__name__} as c; c.main()"])
    child.main()


def _become_keeper(lifeline: int, order: int, output: int, channel: int, *, fresh: bool) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        me = os.getpid()
        if (pid := os.fork()) == 0:
            _become_child(order, output, channel, me, fresh=fresh)
        os.write(lifeline, b"%d %d\n" % (me, pid))
        os.dup2(lifeline, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.execv(sys.executable, [sys.executable, "-ISB", keeper.__file__, str(pid)])
    except BrokenPipeError:
        pass  # the errand was cancelled while it waited for imports
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(*_: object) -> None:
    for pid in list(_keepers):
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0]:
                _keepers.discard(pid)


_keepers: set[int] = set()


def main(parent: int, *, fresh: bool) -> NoReturn:
    """With `fresh`, nothing is preloaded and each child is a new interpreter."""
    linux.die_with(parent)
    control = socket.socket(fileno=os.dup(0))  # also keeps CHANNEL_FD from any module's use
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, _reap)
    while True:
        request, fds, _, _ = socket.recv_fds(control, REQUEST_BYTES, 4)
        if not request:
            os._exit(0)
        if len(request) < REQUEST_BYTES:
            request += control.recv(REQUEST_BYTES - len(request), socket.MSG_WAITALL)
        for fd in fds:
            os.set_inheritable(fd, False)
        if not fresh:
            _preload(json.loads(request))
        if fds:
            if (pid := os.fork()) == 0:
                _become_keeper(*fds, fresh=fresh)
            _keepers.add(pid)
            _reap()
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    main(int(sys.argv[1]), fresh=sys.argv[2] == "fresh")
