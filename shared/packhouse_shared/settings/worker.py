"""Settings of whatever runs a model: a worker, or a local build."""

import os
import re
from pathlib import Path

from pydantic import Field, field_validator

from packhouse_shared.settings.base import Settings, Size


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "packhouse"


class WorkerSettings(Settings):
    """The limits hold for each child process, together with the processes that it starts."""

    job_memory: Size = 16 * 10**9
    job_seconds: float = Field(default=3600, gt=0, allow_inf_nan=False)
    job_disk: Size = 50 * 10**9
    allow_unsandboxed: bool = False
    cache_dir: Path = Field(default_factory=_user_cache)
    cache_size: Size = 20 * 10**9
    cache_url: str | None = None

    @field_validator("cache_url")
    @classmethod
    def _bucket(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"s3://[\w.-]{3,}(/.*)?", url):
            raise ValueError("expected s3://BUCKET or s3://BUCKET/FOLDER")
        return url

    @field_validator("cache_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()
