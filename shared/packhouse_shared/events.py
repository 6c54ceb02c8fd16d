"""Progress of a build, as the pipeline reports it."""

from typing import Literal

from pydantic import BaseModel


class Event(BaseModel):
    stage: str
    status: Literal["started", "progress", "finished", "failed"]
    target: str | None = None
    message: str = ""
    seconds: float | None = None
