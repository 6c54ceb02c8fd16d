"""For probes and Prometheus. These need no token, and name no project or model."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from packhouse.api.metrics import FleetMetrics
from packhouse.api.service import TheService
from packhouse_shared.errors import MachineError

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers, whatever the state of the parts behind it."""
    return {"status": "ok"}


@router.get("/readyz")
def ready(service: TheService) -> dict[str, str]:
    """The database, the store and the way to the workers all answer."""
    parts = {
        "database": service.database.check,
        "store": service.store.check,
        "queue": service.dispatcher.check,
    }
    down = []
    for name, check in parts.items():
        try:
            check()
        except MachineError:
            down.append(name)
    if down:
        raise HTTPException(503, f"unavailable: {', '.join(down)}")
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> Response:
    return Response(generate_latest(FleetMetrics(service.database)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
