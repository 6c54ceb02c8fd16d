"""What the API does between requests: it judges releases that were waiting, and sends webhooks."""

import threading
from collections.abc import Callable

from packhouse.api.service import Service
from packhouse.release.server.deciding import Decider
from packhouse.webhooks.sender import Sender
from packhouse_shared.errors import MachineError
from packhouse_shared.logs import log

_INTERVAL_SECONDS = 0.5


def decider(service: Service) -> Decider:
    return Decider(service.settings, service.database, service.store)


def start(service: Service) -> None:
    ticks = {"releases": decider(service).tick}
    if service.settings.webhook_senders:
        ticks["webhooks"] = Sender(service.settings, service.database).tick
    for name, tick in ticks.items():
        threading.Thread(target=_repeat, args=(name, tick, service.stopping), name=name, daemon=True).start()


def _repeat(name: str, tick: Callable[[], None], stop: threading.Event) -> None:
    trouble = None
    while not stop.wait(_INTERVAL_SECONDS):
        try:
            tick()
            trouble = None
        except MachineError as error:
            if error.message != trouble:
                log.warning(f"can't work on {name}", error=error.message)
            trouble = error.message
        except Exception:
            log.exception(f"can't work on {name}")
