"""What the API does between requests: it judges releases that were waiting, and sends webhooks."""

from packhouse.api.service import Service
from packhouse.release.server.deciding import Decider
from packhouse.webhooks.sender import Sender
from packhouse_shared.periodic import repeat

_INTERVAL_SECONDS = 0.5


def decider(service: Service) -> Decider:
    return Decider(service.settings, service.database, service.store)


def start(service: Service) -> None:
    repeat("work on releases", decider(service).tick, _INTERVAL_SECONDS, service.stopping)
    if service.settings.webhook_senders:
        sender = Sender(service.settings, service.database)
        repeat("work on webhooks", sender.tick, _INTERVAL_SECONDS, service.stopping)
