"""`packhouse.lock` and its provenance on disk."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from packhouse.release.pinned import Lock
from packhouse.release.rest import Envelope
from packhouse.release.verdict import Verdict
from packhouse_shared import publishing
from packhouse_shared.errors import InputError, PackhouseError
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
        signed = provenance_path(lock)
        with publishing.claim(lock.parent) as folder:
            _require_own(lock, self.verdict.app)
            files = {lock.name: self.lock.encode()}
            if self.provenance:
                files[signed.name] = f"{self.provenance.model_dump_json()}\n".encode()
            # A signature holds for as long as the lock says the same.
            still_signed = lock.exists() and read_text(lock) == self.lock and not self.provenance
            folder.publish(files, [lock.name] if still_signed else [lock.name, signed.name])


def require_place(lock: Path, app: str) -> None:
    """Finds out before any work whether the app's lock can go here."""
    with publishing.claim(lock.parent):
        _require_own(lock, app)


def _require_own(lock: Path, app: str) -> None:
    """By its first lines, so that one with a merge conflict further down can be written anew."""
    if not lock.exists():
        return
    found = re.match(r'\s*\{\s*"schema_version":\s*\d+,\s*"app":\s*("[^"\n]*")', read_text(lock))
    owner = json.loads(found[1]) if found else read_lock(lock)[0].app
    if owner != app:
        raise InputError(f"{lock} is the lock of another app, {owner!r}; give this one its own with --lock")


def provenance_path(lock: Path) -> Path:
    return lock.with_name(f"{lock.name.removesuffix('.lock')}.intoto.jsonl")


def read_lock(path: Path) -> tuple[Lock, str]:
    """Also gives its text, with whatever a checkout did to its line endings undone."""
    text = read_text(path)
    return parse(Lock, text, path, "lock"), text


def parse(schema: type[Model], text: str, path: Path, what: str) -> Model:
    if re.search("^<{7} ", text, re.MULTILINE):
        raise InputError(
            f"{path}: it holds a merge conflict; keep the side that shipped last, then check again"
        )
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        detail = error.errors()[0]
        place = "".join(f"{part}: " for part in [".".join(map(str, detail["loc"]))] if part)
        raise InputError(f"{path}: not a packhouse {what}: {place}{detail['msg']}") from None
