"""The bodies of /v1/webhooks and /v1/triggers."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from packhouse_shared.config.schema import Name

EventType = Literal[
    "build.succeeded", "build.failed", "build.cancelled", "benchmark.succeeded", "benchmark.failed",
    "release.passed", "release.blocked", "model.promoted", "model.rolled_back",
]  # fmt: skip
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)
Kind = Literal["standard", "github", "bitrise", "slack"]
_VISIBLE_ASCII = "^[!-~]+$"


def _web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write it like https://HOST/PATH")
    if "@" in parts.netloc:
        raise ValueError("leave the login out of the address, and give it as `token`")
    return url


class NewWebhook(BaseModel, extra="forbid"):
    url: Annotated[str, Field(max_length=2000, pattern=_VISIBLE_ASCII), AfterValidator(_web_address)] = Field(
        examples=["https://receiver.invalid/packhouse"]
    )
    kind: Kind = "standard"
    events: list[EventType] = Field(default=list(EVENT_TYPES), min_length=1, max_length=len(EVENT_TYPES))
    token: Annotated[str, Field(max_length=1000, pattern=_VISIBLE_ASCII)] | None = Field(
        default=None, description="The receiver's own, sent in the Authorization header."
    )
    workflow: Name | None = Field(default=None, description="Bitrise: the workflow to start.")
    branch: Annotated[str, Field(min_length=1, max_length=255)] | None = Field(
        default=None, description="Bitrise: the branch to build."
    )

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind in ("github", "bitrise") and not self.token:
            raise ValueError(f"a {self.kind} webhook needs a `token`")
        if (self.kind == "bitrise") != bool(self.workflow or self.branch):
            raise ValueError("a bitrise webhook, and no other, needs a `workflow` or a `branch`")
        return self


class Webhook(BaseModel):
    id: str
    origin: str = Field(description="The address without its path, which may be a secret.")
    kind: Kind
    events: list[EventType]
    enabled: bool
    created_at: datetime


class CreatedWebhook(Webhook):
    secret: str = Field(description="Signs every delivery. It is shown only now.")


class Message(BaseModel):
    type: str
    timestamp: datetime
    data: dict[str, Any]


class Attempt(BaseModel):
    at: datetime
    status: int | None = None
    error: str | None = None
    seconds: float

    @property
    def succeeded(self) -> bool:
        return 200 <= (self.status or 0) < 300


class Delivery(BaseModel):
    id: str = Field(description="Its `webhook-id`, the same in every attempt.")
    status: Literal["pending", "delivered", "failed"]
    message: Message
    attempts: list[Attempt]
    failures: int = Field(default=0, description="Attempts that failed since it was last queued.")
    due_at: datetime | None

    @property
    def on_its_way(self) -> bool:
        return self.status == "pending" and not self.failures

    @property
    def last_tried(self) -> str:
        return self.attempts[-1].at.isoformat() if self.attempts else ""


class Trigger(BaseModel):
    id: str
    app: str
    path: str = Field(description="Where a signed POST starts the release check.")
    created_at: datetime


class CreatedTrigger(Trigger):
    secret: str = Field(description="What callers sign with. It is shown only now.")


class TriggerCall(BaseModel):
    """Other keys are ignored, so that any sender of Standard Webhooks can call a trigger."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    versions: dict[Name, Name] = {}
