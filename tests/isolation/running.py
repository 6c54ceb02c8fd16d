"""Runs the functions in tasks/ as children, and keeps what they said."""

import tempfile
import threading
import time
from pathlib import Path

import psutil

from packhouse_workers.sandbox import Errand

TASKS = Path(__file__).parent / "tasks"


class Runner:
    def __init__(self, children, root):
        self.children = children
        self.root = root
        self.cancel = threading.Event()
        self.log = []
        self.progress = []

    def __call__(self, function, *, module="deeds", read=(), on_progress=None, **arguments):
        self.folder = Path(tempfile.mkdtemp(dir=self.root))
        return self.children.run(
            Errand(f"{module}:{function}", arguments, self.folder, [TASKS, *read], preload=[module]),
            on_progress=on_progress or self.progress.append,
            on_log=self.log.append,
            cancel=self.cancel,
        )


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(pids):
    deadline = time.monotonic() + 60
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return [pid for pid in pids if running(pid)]
