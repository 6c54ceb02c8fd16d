"""Triggers: stored release checks that a signed call starts."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import ValidationError
from standardwebhooks.webhooks import Webhook as Signer
from standardwebhooks.webhooks import WebhookVerificationError

from packhouse.api.auth import Releaser
from packhouse.api.builds import IdempotencyKey
from packhouse.api.releases import Id, check_lists, start_release
from packhouse.api.service import TheService
from packhouse.records import releases
from packhouse.release.rest import ReleaseRequest, ReleaseSummary
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import fingerprint
from packhouse_shared.records.database import Record
from packhouse_shared.rest import Page
from packhouse_shared.webhooks import CreatedTrigger, Trigger, TriggerCall

router = APIRouter(tags=["triggers"])


def _describe(row: Record) -> Trigger:
    return Trigger(id=row.id, app=row.app, path=f"/hooks/{row.id}", created_at=row.created_at)


@router.post("/v1/triggers", status_code=201)
def create_trigger(
    request: ReleaseRequest, caller: Releaser, service: TheService, idempotency_key: IdempotencyKey = None
) -> CreatedTrigger:
    """Stores a release of models from the registry. Each Standard Webhook sent to its `path` checks it."""
    if any(model.build_id for model in request.models):
        raise InputError(
            "a trigger takes its models from the registry; give each a name, and a version or a channel"
        )
    check_lists(request)
    with service.database.write() as connection:
        row = releases.create_trigger(connection, caller.project, request, idempotency_key)
    return CreatedTrigger(secret=row.secret, **dict(_describe(row)))


@router.get("/v1/triggers")
def list_triggers(caller: Releaser, service: TheService) -> Page[Trigger]:
    with service.database.read() as connection:
        return Page(
            items=[_describe(row) for row in releases.find_triggers(connection, project=caller.project)]
        )


@router.delete("/v1/triggers/{trigger_id}", status_code=204)
def delete_trigger(trigger_id: Id, caller: Releaser, service: TheService) -> None:
    with service.database.write() as connection:
        if not releases.remove_trigger(connection, caller.project, trigger_id):
            raise HTTPException(404, "this project has no such trigger")


async def _body(request: Request) -> bytes:
    return await request.body()


# The signature takes the place of a token, so this route stands outside /v1 and its description.
@router.post("/hooks/{trigger_id}", status_code=202, include_in_schema=False)
def call_trigger(
    trigger_id: Id, request: Request, body: Annotated[bytes, Depends(_body)], service: TheService
) -> ReleaseSummary:
    service.gate.throttle(request)
    with service.database.read() as connection:
        found = releases.find_triggers(connection, id=trigger_id)
    try:
        if not found:
            raise WebhookVerificationError
        call = TriggerCall.model_validate(Signer(found[0].secret).verify(body, dict(request.headers)))
    except ValidationError:
        raise InputError('the body must be an object, whose `versions` may be like {"model": "3"}') from None
    except (WebhookVerificationError, ValueError, RecursionError):
        raise HTTPException(
            401, "this is not JSON that was signed with the trigger's secret within 5 minutes"
        ) from None
    stored = ReleaseRequest.model_validate_json(found[0].request)
    if unknown := call.versions.keys() - {model.name for model in stored.models}:
        raise InputError(f"versions: the trigger has no model {min(unknown)!r}")
    for model in stored.models:
        if version := call.versions.get(model.name or ""):
            model.version, model.channel = version, None
    # A sender repeats a call under the same id, and that must start nothing new.
    key = fingerprint(trigger_id, request.headers["webhook-id"])
    release, _ = start_release(service, found[0].project, stored, f"trigger {trigger_id}", key)
    return ReleaseSummary.model_validate(dict(release))
