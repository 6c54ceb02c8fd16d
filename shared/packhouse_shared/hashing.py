"""Content hashes of files, folders and plain data."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path


def fingerprint(*parts: object) -> str:
    """The hash of their JSON. Keys keep their order, which has meaning in a config's inputs."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_listing(hashes: Mapping[str, str]) -> str:
    """The hash of what `sha256sum` prints for these files, sorted by name."""
    listing = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    return hashlib.sha256(listing.encode()).hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): hash_file(file) for file in files}


def hash_path(path: Path) -> str:
    return hash_listing(hash_files(path)) if path.is_dir() else hash_file(path)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
