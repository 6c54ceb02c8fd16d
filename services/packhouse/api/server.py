"""Runs the API: embedded with a worker of its own, or as one of a fleet's."""

import gc
import signal
import socket
import sys
from contextlib import ExitStack
from types import FrameType

import uvicorn

from packhouse import owner_token
from packhouse.api import background
from packhouse.api.app import create_app
from packhouse.api.embedded import EmbeddedWorker, sole_server
from packhouse.api.gate import Gate, is_loopback
from packhouse.api.service import Service
from packhouse_shared import logs, reconciler
from packhouse_shared.dispatch import CeleryDispatcher, Dispatcher
from packhouse_shared.errors import InputError
from packhouse_shared.records import schema
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import open_store

_GRACE_SECONDS = 10
# Longer than clients and load balancers keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.stopping.set()
        super().handle_exit(sig, frame)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"can't listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: ServiceSettings, host: str, port: int, *, sandboxed: bool) -> None:
    logs.configure(settings.log_level)
    # uvicorn raises the signal again once it has stopped, and what is on the stack must still be closed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    database = Database(settings)
    gate = Gate(settings, database)
    with ExitStack() as stack:
        if settings.fleet:
            schema.require_current(database)
        else:
            stack.enter_context(sole_server(settings.data_dir))
            schema.migrate(database)
        if gate.is_open() and not is_loopback(host):
            raise InputError(
                f"to listen on {host}, first set PACKHOUSE_TOKEN or run `packhouse token create`"
            )
        listener = stack.enter_context(_listen(host, port))
        if gate.is_open() and not sandboxed:
            file = owner_token.token_file(*listener.getsockname()[:2])
            gate.keep_code_for(stack.enter_context(owner_token.published(file)))
            logs.log.info("sources that can run code need the owner's token", file=str(file))
        dispatcher: Dispatcher
        if settings.fleet:
            dispatcher = CeleryDispatcher(settings)
        else:
            dispatcher = EmbeddedWorker(settings, database)
            stack.enter_context(dispatcher.running())
        service = Service(settings, database, open_store(settings), dispatcher, gate)
        stack.callback(service.stopping.set)
        reconciler.start(settings, database, dispatcher, service.stopping)
        background.start(service)
        server = _Server(service)
        logs.log.info(
            "listening",
            url=f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}",
            mode="fleet" if settings.fleet else "embedded",
            access="this machine only, with no token" if gate.is_open() else "by token",
        )
        # Or every full collection would stall all requests to walk the imported modules.
        gc.freeze()
        server.run([listener])
