"""The bodies of /v1/models, /v1/releases and /v1/delivery, as both the server and the client read them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from packhouse.release.pinned import PinnedModel
from packhouse.release.policy import MAX_APP_BUILDS, MAX_MODELS, ModelChoice, Policy, ReleaseBuild
from packhouse.release.verdict import Verdict
from packhouse_shared.config.schema import Name
from packhouse_shared.hashing import fingerprint
from packhouse_shared.interface import Method
from packhouse_shared.rest import Artifact, Sha256

Id = Annotated[str, Field(min_length=1, max_length=64)]
Note = Annotated[str, Field(max_length=1000)]


class NewVersion(BaseModel, extra="forbid"):
    build_id: Id = Field(description="A build that succeeded. Its config gives the name and the version.")


class VersionSummary(BaseModel):
    name: str
    version: str
    build_id: str
    created_at: datetime
    created_by: str


class Version(VersionSummary):
    model: PinnedModel


class ModelSummary(BaseModel):
    name: str
    channels: dict[str, list[str]] = Field(description="The versions on each channel, the current one first.")


class Promotion(BaseModel, extra="forbid"):
    version: Name
    note: Note = ""


class Rollback(BaseModel, extra="forbid"):
    to: Name | None = Field(default=None, description="By default the one before. With it, a retry is safe.")
    note: Note = ""


class Move(BaseModel):
    """One line of a model's log."""

    action: Literal["register", "promote", "rollback"]
    channel: str | None
    version: str
    previous: str | None
    by: str
    note: str
    at: datetime


class RequestedModel(ModelChoice):
    build_id: Id | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self.require_one_of("build_id")
        return self


class RequestedBuild(ReleaseBuild):
    operators: str | None = Field(default=None, description="The text of the list that it was built with.")


class AppPolicy(Policy):
    """All of a release but its models."""

    candidate: list[RequestedBuild] = Field(default=[], max_length=MAX_APP_BUILDS)
    shipped: list[RequestedBuild] = Field(
        default=[], max_length=MAX_APP_BUILDS, description="Beside those under /v1/apps."
    )


class ReleaseRequest(AppPolicy):
    models: list[RequestedModel] = Field(min_length=1, max_length=MAX_MODELS)
    publish: bool = Field(
        default=False,
        description="If it passes: register and promote its models, and record its candidates as shipped.",
    )


class Signature(BaseModel):
    keyid: str = ""
    sig: str


class Envelope(BaseModel):
    """DSSE."""

    payloadType: str
    payload: str
    signatures: list[Signature]


class ReleaseSummary(BaseModel):
    id: str
    app: str
    status: Literal["waiting", "passed", "blocked", "error"]
    published: bool
    created_by: str
    created_at: datetime
    finished_at: datetime | None


class Release(ReleaseSummary):
    waiting: str | None = Field(description="What the verdict waits for.")
    error: str | None = Field(description="Why it ended with no verdict.")
    verdict: Verdict | None
    lock: str | None = Field(description="The text of packhouse.lock, if it passed.")
    provenance: Envelope | None


class PublicKey(BaseModel):
    keyid: str
    pem: str


def submission_hash(config: Mapping[str, Any], files: Mapping[str, str]) -> str:
    """`config` is as `BuildConfig.to_json` gives it, and `files` has the hash of each file by its path."""
    return fingerprint(config, sorted(files.items()))


class Submitted(BaseModel, extra="forbid"):
    name: Name
    version: Name
    sha256: Sha256 = Field(description="Of the config and its files.")
    floating: bool = Field(
        default=False, description="Its source may have moved, so only a registered build will do."
    )


class BuildQuery(BaseModel, extra="forbid"):
    submissions: list[Submitted] = Field(max_length=MAX_MODELS)


class FoundBuilds(BaseModel):
    build_ids: list[str | None]


class Offer(BaseModel):
    """The model that an installed app build should use."""

    name: str
    version: str
    target: str
    format: str
    path: str = Field(description="The package: a file among `files`, or a folder of them.")
    sha256: Sha256
    files: list[Artifact]
    methods: list[Method]
    unchecked: list[str] = Field(description="What the app build's record leaves open.")
