"""The bodies of the REST API, as both the server and the client read them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from packhouse_shared.errors import Cause, PackhouseError
from packhouse_shared.manifest import Manifest

MAX_FILES = 5000
MAX_CONFIG_TEXT = 100_000
SHA256_PATTERN = "^[0-9a-f]{64}$"

Sha256 = Annotated[str, Field(pattern=SHA256_PATTERN)]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")


class Priority(StrEnum):
    """From last served to first."""

    NIGHTLY = "nightly"
    NORMAL = "normal"
    RELEASE = "release"


class Submission(BaseModel, extra="forbid"):
    config: dict[str, Any] = Field(
        description="A model config. Its paths name entries of `files`.",
        examples=[{"name": "minilm", "source": {"huggingface": "org/model"}, "targets": ["coreml"]}],
    )
    files: dict[str, Sha256] = Field(
        default={}, max_length=MAX_FILES, description="The hash of each uploaded file, by its relative path."
    )
    priority: Priority = Priority.NORMAL
    config_text: str | None = Field(
        default=None,
        max_length=MAX_CONFIG_TEXT,
        description="The config as typed, which the pages offer to edit.",
    )


class Error(BaseModel):
    kind: str
    message: str
    causes: list[Cause] = []

    def to_exception(self) -> PackhouseError:
        return PackhouseError.from_json(self.model_dump())


class BuildSummary(BaseModel):
    id: str
    project: str
    name: str
    version: str
    status: Status
    priority: Priority
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Build(BuildSummary):
    error: Error | None = Field(default=None, description="Why the build could not reach a full verdict.")
    manifest: Manifest | None = None


class Job(BaseModel):
    target: str | None = Field(description="Null for the capture, which comes before every target.")
    queue: str
    status: Status
    attempts: int
    worker: str | None
    reused: bool = Field(description="Whether an earlier build's result was taken.")
    queued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Blob(BaseModel):
    sha256: Sha256
    size_bytes: int


class Artifact(Blob):
    path: str
    url: str | None = Field(default=None, description="A short-lived link straight to the object store.")


Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
