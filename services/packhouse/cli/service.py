"""Commands that run the service."""

from typing import Annotated

import typer

from packhouse.cli import extras
from packhouse.cli.options import Data, choose
from packhouse.cli.records import service_settings
from packhouse_shared import installs
from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS


def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, envvar="PACKHOUSE_PORT", help="0 takes a free one.")
    ] = 8400,
    host: Annotated[
        str, typer.Option(envvar="PACKHOUSE_HOST", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    data: Data = None,
) -> None:
    """Run the API and the web pages, with an embedded worker unless a fleet is configured."""
    from packhouse_shared.settings.service import ServiceSettings

    sandboxed = False
    if not ServiceSettings().fleet:
        # The worker's extra includes the server's, so that one install is enough.
        extras.require("worker", "serve")
        from packhouse_shared.settings.worker import WorkerSettings
        from packhouse_workers.sandbox import sandbox_support

        WorkerSettings()  # A wrong value would otherwise stop only the worker.
        sandboxed = sandbox_support().available
    settings = service_settings(data, "serve")
    from packhouse.api.server import serve

    serve(settings, host, port, sandboxed=sandboxed)


def worker(
    queues: Annotated[
        str,
        typer.Option(
            envvar="PACKHOUSE_QUEUES", help=f"Of capture, {', '.join(FORMATS)}. By default all installed."
        ),
    ] = "",
    data: Data = None,
) -> None:
    """Run a fleet's Celery worker, which does one job at a time."""
    extras.require("worker", "worker")
    settings = service_settings(data, "worker")
    if not settings.fleet:
        raise InputError(
            "a worker needs PACKHOUSE_DATABASE_URL, PACKHOUSE_REDIS_URL and PACKHOUSE_S3_BUCKET. "
            "Without them, `packhouse serve` has a worker of its own"
        )
    from packhouse_shared.records.queue import CAPTURE_QUEUE, QUEUES
    from packhouse_workers.queue.fleet import work

    chosen = choose([queues], QUEUES, "queue") or [CAPTURE_QUEUE, *installs.installed_formats()]
    for name in FORMATS.keys() & chosen:
        installs.require_format(name)
    work(settings, chosen)
