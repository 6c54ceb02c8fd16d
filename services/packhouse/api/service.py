"""What every route works with."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Request

from packhouse.api.gate import Gate
from packhouse.api.intake import Intake
from packhouse_shared.dispatch import Dispatcher
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import Store


@dataclass(frozen=True)
class Service:
    settings: ServiceSettings
    database: Database
    store: Store
    dispatcher: Dispatcher
    gate: Gate
    # Set when the server begins to stop. Streams and background threads end on it.
    stopping: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.database)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
