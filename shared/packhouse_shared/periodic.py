"""Work that a thread repeats until the process stops, through outages and faults."""

import threading
from collections.abc import Callable

from packhouse_shared.errors import MachineError
from packhouse_shared.logs import log


def repeat(what: str, tick: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """`what` follows "can't" in the log, where an outage is told once."""

    def run() -> None:
        trouble = None
        while not stop.wait(seconds):
            try:
                tick()
                trouble = None
            except MachineError as error:
                if error.message != trouble:
                    log.warning(f"can't {what}", error=error.message)
                trouble = error.message
            except Exception:
                log.exception(f"can't {what}")

    threading.Thread(target=run, name=what, daemon=True).start()
