"""`packhouse.lock` and its provenance on disk."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from packhouse_shared.errors import InputError, PackhouseError
from packhouse_shared.operators.writing import write_if_changed
from packhouse_shared.release.pinned import Lock
from packhouse_shared.release.rest import Envelope
from packhouse_shared.release.verdict import Verdict
from packhouse_shared.text import read_text

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # Only a release that passed has a lock, and only a server signs one.
    lock: str | None
    provenance: Envelope | None = None
    # Set where a build ended without a verdict on its model, which is not the model's fault.
    error: PackhouseError | None = None

    def save(self, lock: Path) -> None:
        """A blocked release leaves the earlier files as they are."""
        if self.lock is None:
            return
        changed = write_if_changed(lock, self.lock)
        if self.provenance:
            write_if_changed(provenance_path(lock), self.provenance.model_dump_json() + "\n")
        elif changed:
            provenance_path(lock).unlink(missing_ok=True)


def provenance_path(lock: Path) -> Path:
    return lock.with_name(f"{lock.name.removesuffix('.lock')}.intoto.jsonl")


def read_lock(path: Path) -> tuple[Lock, str]:
    """Also gives its text, with whatever a checkout did to its line endings undone."""
    text = read_text(path)
    return parse(Lock, text, path, "lock"), text


def parse(schema: type[Model], text: str, path: Path, what: str) -> Model:
    if re.search("^<{7} ", text, re.MULTILINE):
        raise InputError(f"{path}: it holds a merge conflict; `packhouse release check` writes it anew")
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        detail = error.errors()[0]
        place = "".join(f"{part}: " for part in [".".join(map(str, detail["loc"]))] if part)
        raise InputError(f"{path}: not a packhouse {what}: {place}{detail['msg']}") from None
