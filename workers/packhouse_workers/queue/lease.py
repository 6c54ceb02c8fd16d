"""Keeps a claimed job's lease alive, and carries its events and log to the records."""

import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from sqlalchemy import Connection

from packhouse_shared.errors import CancelledError, LimitError, MachineError, PackhouseError
from packhouse_shared.events import Event
from packhouse_shared.logs import log
from packhouse_shared.records.database import Database
from packhouse_shared.records.jobs import Attempt, Claim, LeaseLost
from packhouse_shared.records.totals import Tally
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import DamagedError

Result = TypeVar("Result")

MAX_ENTRIES = 10_000
_MAX_CHARACTERS = 4000
_TICK_SECONDS = 0.1
# Also how soon a cancel is noticed.
_BEAT_SECONDS = 1.0
_RETRY_SECONDS = 0.5


def _storable(text: str) -> str:
    return text[:_MAX_CHARACTERS].replace("\x00", "\ufffd").encode(errors="replace").decode()


class Lease:
    def __init__(self, settings: ServiceSettings, database: Database, claim: Claim) -> None:
        self._settings, self._database, self._claim = settings, database, claim
        self.cancel = threading.Event()
        # Why the work was stopped, unless because this worker is stopping.
        self.reason: PackhouseError | None = None
        self._log = log.bind(build_id=claim.build_id, target=claim.target)
        self._stages: list[tuple[str, float]] = []
        self._events: list[Event] = []
        self._lines: list[str] = []
        self._event_count = self._line_count = 0
        self._writing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def report(self, event: Event) -> None:
        self._event_count += 1
        if event.status != "progress" or self._event_count <= MAX_ENTRIES:
            self._events.append(event.model_copy(update={"message": _storable(event.message)}))
        if event.status == "finished" and event.seconds is not None:
            self._stages.append((event.stage, event.seconds))

    def log(self, text: str) -> None:
        for line in text.splitlines():
            self._line_count += 1
            if self._line_count <= MAX_ENTRIES:
                shown = line if self._line_count < MAX_ENTRIES else f"(cut at {MAX_ENTRIES:,} lines)"
                self._lines.append(f"[{self._claim.target or 'capture'}] {_storable(shown)}")

    def tally(self) -> Tally:
        tally = Tally()
        for stage, seconds in self._stages:
            tally.add("stage_seconds", stage, seconds)
        return tally

    def write(self, action: Callable[[Attempt], Result]) -> Result:
        """One fenced transaction, which also saves what was reported before it."""
        with self._writing:
            events, lines = self._events[:], self._lines[:]
            with self._database.write() as connection:
                attempt = Attempt(connection, self._settings, self._claim)
                attempt.record(events, lines)
                result = action(attempt)
            del self._events[: len(events)], self._lines[: len(lines)]
            return result

    def read(self, query: Callable[[Connection], Result]) -> Result:
        def once() -> Result:
            with self._database.read() as connection:
                return query(connection)

        return self.persist(once)

    def persist(self, step: Callable[[], Result]) -> Result:
        """Waits out an outage of the database or the store, which is no fault of this job's."""
        deadline = None
        while True:
            try:
                return step()
            except DamagedError:
                raise
            except MachineError as error:
                if deadline is None:
                    deadline = time.monotonic() + self._settings.outage_seconds
                    self._log.warning("waiting out an outage", error=error.message)
                if time.monotonic() > deadline:
                    raise
            if self.cancel.wait(_RETRY_SECONDS):
                raise CancelledError("the work was stopped")

    def _stop(self, reason: PackhouseError) -> None:
        self.reason = reason
        self.cancel.set()

    def _beat(self) -> None:
        started = renewed = time.monotonic()
        interval = min(_BEAT_SECONDS, self._settings.lease_seconds / 4)
        while not self._ended.wait(_TICK_SECONDS):
            now = time.monotonic()
            if now - started > self._settings.attempt_seconds:
                limit = f"{self._settings.attempt_seconds:g} s (PACKHOUSE_ATTEMPT_SECONDS)"
                self._stop(LimitError(f"The job passed its time limit of {limit}"))
            if self._events or self._lines or now - renewed >= interval:
                try:
                    self.write(lambda _: None)
                    renewed = now
                except LeaseLost as lost:
                    self._stop(lost)
                    return
                except MachineError:
                    self._ended.wait(_RETRY_SECONDS)
