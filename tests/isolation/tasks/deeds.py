"""What a model's code might do, well or badly. Each function is a task."""

import ctypes
import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from packhouse_shared import errors
from packhouse_workers.sandbox import progress

_SLEEP = [sys.executable, "-IS", "-c", "import time; time.sleep(600)"]


def echo(value):
    print("to stdout")
    os.write(2, b"\x1b[31mto stderr\x07\n")
    progress(step=1)
    Path("made.txt").write_text("made")
    return value


def environment():
    return {**os.environ, "at start": Path("/proc/self/environ").read_text()}


def remember(value):
    before, remember.value = getattr(remember, "value", None), value
    return before


def _error(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def reach(family, kind, address):
    def send():
        with socket.socket(family, kind) as connection:
            connection.connect(address if isinstance(address, str) else tuple(address))
            connection.send(b"hello")

    return _error(send)


def _fchmod(path):
    with open(path, "rb") as file:
        os.fchmod(file.fileno(), 0o4777)


def touch(how, path):
    path = Path(path)
    actions = {
        "read": path.read_bytes,
        "list": lambda: os.listdir(path.parent),
        "write": lambda: path.write_text("changed"),
        "truncate": lambda: os.truncate(path, 0),
        "create": lambda: path.with_name("new").touch(),
        "delete": path.unlink,
        "move": lambda: path.rename("moved"),
        "link": lambda: os.link(path, "linked"),
        "symlink": lambda: os.symlink(path, "linked"),
        "chmod": lambda: path.chmod(0o777),
        "fchmod": lambda: _fchmod(path),
        "copy": lambda: shutil.copy2(path, "copied"),
    }
    return _error(actions[how])


def read_through_a_program(path):
    return subprocess.run(["cat", path], capture_output=True, text=True).stdout


def send_signal(pid):
    return _error(lambda: os.kill(pid, signal.SIGTERM))


def set_own_mode():
    Path("own").touch(0o600)
    _fchmod("own")


def leave_fifo():
    os.mkfifo("pipe")


def hang(helper=False):
    helpers = [subprocess.Popen(_SLEEP).pid] if helper else []
    progress(pids=[os.getpid(), *helpers])
    time.sleep(600)


def leave_helper():
    return subprocess.Popen(_SLEEP).pid


def fill_memory(megabytes, processes=1):
    for _ in range(processes - 1):
        if os.fork() == 0:
            break
    held = b"x" * (megabytes * 10**6)
    time.sleep(600)
    return len(held)


def ask_for_too_much():
    return bytearray(1 << 60)


def fill_disk(megabytes, files=1, deleted=False):
    held = []
    for index in range(files):
        held.append(tempfile.TemporaryFile() if deleted else open(f"file{index}", "wb"))  # noqa: SIM115
        held[-1].write(bytes(megabytes * 10**6))
    if deleted:
        time.sleep(600)


def end(how):
    endings = {
        "segfault": lambda: ctypes.string_at(0),
        "abort": os.abort,
        "exit": lambda: sys.exit(0),
        "hard exit": lambda: os._exit(0),
        "exception": lambda: 1 / 0,
        "garbage": lambda: os.write(3, b"not json\n"),
    }
    endings[how]()


def fail(kind):
    raise getattr(errors, kind)("as asked", [errors.Cause("why", operator="aten.mul")])


def chatter():
    for _ in range(50_000):
        print("x" * 100)
    return "done"
