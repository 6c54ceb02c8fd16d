"""The hash of the code that builds, for keys of stored results."""

import hashlib
from functools import cache
from pathlib import Path

import packhouse_shared
import packhouse_workers


@cache
def own_code() -> str:
    """A checkout changes without its version doing so."""
    digest = hashlib.sha256()
    for package in (packhouse_shared, packhouse_workers):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()
