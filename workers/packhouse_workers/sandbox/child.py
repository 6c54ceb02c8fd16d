"""The life of a child: read the order, enter the sandbox, call the function, report."""

import faulthandler
import importlib
import json
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn

from packhouse_shared.errors import Cause, LimitError, MachineError, PackhouseError, RefusedError
from packhouse_shared.publishing import NO_ROOM
from packhouse_workers.sandbox import channel, confinement, linux
from packhouse_workers.sandbox.errand import Order

_TORCH_WRITE_FAILED = r"inline_container.*(unexpected pos|file write failed)"


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    linux.libc.fflush(None)


def _settle(order: Order) -> None:
    os.chdir(order.write)
    if order.confined:
        # The warm parent's home, and whatever its imports derived from it.
        home = os.environ["HOME"]
        moved = {name: value for name, value in os.environ.items() if value.startswith(home)}
        os.environ.update({name: order.scratch + value.removeprefix(home) for name, value in moved.items()})
    os.environ.update(TMPDIR=order.scratch, PYTHONDONTWRITEBYTECODE="1")
    tempfile.tempdir = None
    sys.dont_write_bytecode = True
    sys.argv = sys.argv[:1]
    faulthandler.enable()

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_FSIZE, (order.max_file_bytes, order.max_file_bytes))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with suppress(OSError):  # if the machine runs out of memory first, the kernel takes this process
        Path("/proc/self/oom_score_adj").write_text("1000")

    if order.isolated:
        channel.hand_over(confinement.enter(Path(order.write), [Path(path) for path in order.read]))
    for name in order.preload:
        importlib.import_module(name)


def _run() -> None:
    try:
        with open(0, "rb", closefd=False) as file:
            order = Order(**json.load(file))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _settle(order)
        channel.send("ready")
        channel.send("result", resolve_name(order.function)(**order.arguments))
    except PackhouseError as error:
        channel.send("error", (_no_room(error) or error).to_json())
    except BaseException as error:
        traceback.print_exc()
        channel.send("error", (_no_room(error) or _refusal(error)).to_json())


def _no_room(error: BaseException) -> MachineError | None:
    """A full disk says nothing about the model, and a verdict would replace a good build."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in seen:
        # PyTorch's zip writer gives no error number.
        in_torch = isinstance(cause, RuntimeError) and re.search(_TORCH_WRITE_FAILED, str(cause))
        if in_torch or (isinstance(cause, OSError) and cause.errno in NO_ROOM):
            return MachineError(f"There is no room to write in {tempfile.gettempdir()}: {cause}")
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return None


def _refusal(error: BaseException) -> RefusedError:
    if isinstance(error, MemoryError):
        return LimitError("The model asked for more memory than this machine has (see PACKHOUSE_JOB_MEMORY)")
    if isinstance(error, SystemExit):
        return RefusedError(f"The model's process called exit({error.code!r}) before it had a result")
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = Cause(
        f"{type(error).__name__}: {error}"[:100_000].removesuffix(": "),
        source=f"{os.path.basename(place.filename)}:{place.lineno}",
        hint="--verbose, or the build's log, shows the whole error",
    )
    return RefusedError("This stage met an error that packhouse doesn't know how to mend", [cause])


def main() -> NoReturn:
    try:
        os.set_inheritable(channel.CHANNEL_FD, False)
        channel.connect()
        _run()
        flush()
        os._exit(0)  # waits for no thread, and skips torch's slow teardown
    finally:
        os._exit(1)
