"""Settings of the API and its workers. With none, it is embedded; with the three servers, a fleet."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from packhouse_shared.settings.base import PREFIX, Settings, Size

_DAY = 24 * 3600
_RETRY_SECONDS: list[float] = [5, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 24))]
_FLEET = ("database_url", "redis_url", "s3_bucket")


def _url(*schemes: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        try:
            parts = urlsplit(text)
            valid = parts.scheme in schemes and "://" in text and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(
                f"expected a URL like {schemes[0]}://HOST:PORT, with special characters %-encoded"
            )
        return value

    return AfterValidator(check)


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]
HttpUrl = Annotated[str, _url("https", "http")]
_lower = BeforeValidator(lambda value: str(value).strip().lower())
_commas = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)


def _seed(secret: SecretStr) -> SecretStr:
    if not re.fullmatch("[0-9a-fA-F]{64}", secret.get_secret_value()):
        raise ValueError("expected 64 hexadecimal digits, as `openssl rand -hex 32` prints")
    return secret


class S3Settings(Settings):
    s3_endpoint_url: HttpUrl | None = None
    s3_region: str = "us-east-1"
    s3_access_key: str | None = None
    s3_secret_key: SecretStr | None = None


class ServiceSettings(S3Settings):
    data_dir: Path = Field(default=Path("packhouse-data"), validate_default=True)
    # Opens the default project with every scope, beside any tokens in the records.
    token: SecretStr | None = None

    database_url: Annotated[SecretStr, _url("postgresql", "postgres", "postgresql+psycopg")] | None = None
    database_connections: Count = 8
    redis_url: Annotated[SecretStr, _url("redis", "rediss")] | None = None
    s3_bucket: str | None = None
    # The store's address as clients reach it. Without it, downloads pass through the API.
    s3_public_url: HttpUrl | None = None

    max_blob_size: Size = 16 * 2**30
    max_body_size: Size = 2 * 2**20
    requests_per_second: Count = 200

    embedded_jobs: Count = 2
    project_job_limit: Count = 8
    attempts: Count = 3
    lease_seconds: Seconds = 12
    # How long a running job waits for the database or the store to come back.
    outage_seconds: Seconds = 600
    drain_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 60
    attempt_seconds: Seconds = 4 * 3600
    queued_seconds: Seconds = _DAY

    retention_days: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    grace_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = _DAY

    # The seed of the Ed25519 key that signs releases. Without it, one is made and kept in the records.
    signing_key: Annotated[SecretStr, AfterValidator(_seed)] | None = None
    # Private networks that webhooks may reach.
    webhook_networks: Annotated[list[IPvAnyNetwork], NoDecode, _commas] = []
    # How many webhooks this process sends at once. With 0, it leaves them to the others.
    webhook_senders: Annotated[int, Field(ge=0)] = 8
    webhook_timeout_seconds: Seconds = 15
    webhook_retry_seconds: Annotated[list[Seconds], NoDecode, _commas] = _RETRY_SECONDS

    log_level: Annotated[Literal["debug", "info", "warning", "error"], _lower] = "info"
    # The module that does a job's work. Tests and benchmarks put a quick one here.
    pipeline: str = "packhouse_workers.pipeline"

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for purpose, names in (("a fleet", _FLEET), ("an S3 login", ("s3_access_key", "s3_secret_key"))):
            missing = [PREFIX + name.upper() for name in names if getattr(self, name) is None]
            if 0 < len(missing) < len(names):
                raise ValueError(f"{purpose} also needs {' and '.join(missing)}")
        return self

    @property
    def fleet(self) -> bool:
        return self.redis_url is not None
