"""Notes what a `python:` source reads besides its own text, so that a cached capture is never stale."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from packhouse_workers.sources.dependencies import Dependencies

_UNTRACEABLE = {
    "socket.connect",
    "subprocess.Popen",
    "os.system",
    "os.exec",
    "os.posix_spawn",
    "sqlite3.connect",
}
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_INSTALLED = ("/site-packages/", "/dist-packages/", f"{os.path.dirname(os.__file__)}/")


@contextmanager
def recording() -> Iterator[Dependencies]:
    found, active = Dependencies(), True
    modules = set(sys.modules)

    def note(path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.path.abspath(os.fsdecode(path))
            if not name.startswith(_NOT_FILES) and "__pycache__" not in name:
                found.paths.append(name)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if not active:
            return
        if event in _UNTRACEABLE:
            found.complete = False
        elif (event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY) or (
            event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename
        ):
            note(arguments[0])

    def noting(function: Callable[..., Any], place: int = 0) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            for argument in (*args[place : place + 1], kwargs.get("f"), kwargs.get("filename")):
                note(argument)
            return function(*args, **kwargs)

        return call

    def variable(environment: Any, name: str) -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen"):
            frame = frame.f_back
        if not any(part in frame.f_code.co_filename for part in _INSTALLED):
            found.variables.append(name)
        return read_variable(environment, name)

    read_variable = os._Environ.__getitem__
    sys.addaudithook(audit)
    with ExitStack() as stack:
        # These open their files in native code, where Python's audit doesn't see it.
        for owner, name in ((torch.jit, "load"), (torch.export, "load"), (torch.UntypedStorage, "from_file")):
            stack.enter_context(patch.object(owner, name, noting(getattr(owner, name))))
        stack.enter_context(patch.object(os._Environ, "__getitem__", variable))
        try:
            yield found
        finally:
            active = False
    for name in set(sys.modules) - modules:
        note(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
    # Native readers, such as safetensors', mostly map their files.
    maps = Path("/proc/self/maps")
    for line in maps.read_text().splitlines() if maps.exists() else ():
        if (file := line.partition(" /")[2]) and ".so" not in file and not file.startswith("usr/"):
            note(f"/{file}")
    found.paths, found.variables = sorted(set(found.paths)), sorted(set(found.variables))
