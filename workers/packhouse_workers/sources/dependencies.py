"""What a `python:` source read while it was captured, and a fingerprint of how those things stand now."""

import hashlib
import json
import os
from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.hashing import hash_file


class Dependencies(BaseModel):
    paths: list[str] = []
    variables: list[str] = []
    # False if it used the network or another program, whose answers can't be checked again.
    complete: bool = True

    def fingerprint(self) -> str:
        state = [*map(_state, map(Path, self.paths)), *map(os.environ.get, self.variables)]
        return hashlib.sha256(json.dumps(state).encode()).hexdigest()


def _state(path: Path) -> object:
    try:
        if path.is_dir():
            return sorted(name for name in os.listdir(path) if name != "__pycache__")
        # Libraries have thousands of files, and installing one sets their times.
        if "site-packages" in path.parts or not path.is_file():
            status = path.stat()
            return [status.st_size, status.st_mtime_ns]
        return hash_file(path)
    except OSError:
        return None
