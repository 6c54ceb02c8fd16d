"""Follows one child from its fork until it and all its descendants are gone."""

import json
import os
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from packhouse_shared.errors import CancelledError, MachineError, RefusedError
from packhouse_workers.sandbox import modes
from packhouse_workers.sandbox.channel import Inbox, Log
from packhouse_workers.sandbox.errand import Order
from packhouse_workers.sandbox.limits import Limits
from packhouse_workers.sandbox.warm import WarmParent

_TICK_SECONDS = 0.05
_IMPORT_SECONDS = 900
_STOP_SECONDS = 30
_READ_BYTES = 65536


class Lifeline:
    """The socket to a child's keeper, which sends `KEEPER CHILD`, and at the end the child's exit status."""

    def __init__(self) -> None:
        self.ours, self.theirs = socket.socketpair()
        self._heard = b""

    def feed(self, data: bytes) -> None:
        self._heard += data

    def _number(self, index: int) -> int | None:
        words = self._heard.split()
        return int(words[index]) if index < len(words) else None

    @property
    def keeper(self) -> int | None:
        return self._number(0)

    @property
    def status(self) -> int | None:
        return self._number(2)

    def cut(self) -> None:
        """Has the keeper kill whatever still runs, and waits until it has."""
        self.theirs.close()
        with self.ours, suppress(OSError):
            self.ours.shutdown(socket.SHUT_WR)
            self.ours.settimeout(_STOP_SECONDS if self.keeper else _TICK_SECONDS)
            while self.status is None and (data := self.ours.recv(64)):
                self.feed(data)
                self.ours.settimeout(_STOP_SECONDS)
        if self.status is None and (child := self._number(1)):
            with suppress(OSError):
                os.killpg(child, signal.SIGKILL)


def _pump(feed: Callable[[bytes], None], fd: int) -> bool:
    """False at the end of the stream."""
    data = os.read(fd, _READ_BYTES)
    feed(data)
    return bool(data)


def supervise(
    warm: WarmParent,
    order: Order,
    limits: Limits,
    on_progress: Callable[[dict[str, Any]], None],
    on_log: Callable[[str], None],
    cancelled: Callable[[], bool],
) -> Any:
    log, inbox, lifeline = Log(on_log), Inbox(on_progress, confined=order.confined), Lifeline()
    with ExitStack() as stack:
        stack.callback(lifeline.cut)
        selector = stack.enter_context(selectors.DefaultSelector())
        selector.register(lifeline.ours, selectors.EVENT_READ, partial(_pump, lifeline.feed))
        with ExitStack() as theirs:
            file = theirs.enter_context(tempfile.TemporaryFile(dir=order.scratch))
            file.write(json.dumps(asdict(order)).encode())
            file.seek(0)
            fds = [theirs.enter_context(lifeline.theirs).fileno(), file.fileno()]
            output, their_output = os.pipe()
            stack.callback(os.close, output)
            theirs.callback(os.close, their_output)
            selector.register(output, selectors.EVENT_READ, partial(_pump, log.feed))
            channel, their_channel = socket.socketpair()
            stack.enter_context(channel)

            def first_message(_: int) -> bool:
                data, listeners, _, _ = socket.recv_fds(channel, _READ_BYTES, int(order.isolated))
                for listener in listeners:
                    stack.callback(os.close, listener)
                    os.set_inheritable(listener, False)
                    answer = partial(modes.answer, folder=Path(order.write))
                    selector.register(listener, selectors.EVENT_READ, answer)
                selector.modify(channel, selectors.EVENT_READ, partial(_pump, inbox.feed))
                inbox.feed(data)
                return bool(data)

            selector.register(channel, selectors.EVENT_READ, first_message)
            warm.request(order.preload, [*fds, their_output, theirs.enter_context(their_channel).fileno()])
            warm.request(order.then_import)

        asked = time.monotonic()
        started: float | None = None
        next_check = 0.0
        while selector.get_map():
            events = selector.select(_TICK_SECONDS)
            for key, _ in events:
                if not key.data(key.fd):
                    selector.unregister(key.fd)
            if cancelled():
                raise CancelledError("The work was cancelled")
            if lifeline.ours not in selector.get_map() and (lifeline.status is None or not events):
                break
            now = time.monotonic()
            if lifeline.keeper is None:
                if now - asked > _IMPORT_SECONDS:
                    warm.close()
            elif lifeline.status is None and now >= next_check:
                started = started or now
                limits.check(lifeline.keeper, started)
                next_check = now + _TICK_SECONDS / 2
        log.feed(b"\n")
    if lifeline.status is None:
        if lifeline.keeper is None:
            warm.close()
            # What libraries print on import reads like errors, and matters only when it failed.
            for line in warm.noise():
                on_log(line)
        raise MachineError("The warm parent process died before the errand ended")
    return _outcome(inbox, lifeline.status, limits)


def _outcome(inbox: Inbox, status: int, limits: Limits) -> Any:
    if status == -signal.SIGXFSZ:
        raise limits.disk_error()
    limits.check_disk()
    if inbox.error:
        raise inbox.error
    if inbox.returned and status == 0:
        return inbox.result
    if status >= 0:
        ending = f"exited with status {status} before it had a result"
    else:
        names = {number.value: number.name for number in signal.Signals}
        ending = f"was killed by {names.get(-status, f'signal {-status}')}"
        if status == -signal.SIGKILL:
            ending += "; the machine may have run out of memory"
    if not inbox.ready:
        raise MachineError(f"A child process could not start: it {ending}")
    raise RefusedError(f"The model's process {ending}")
