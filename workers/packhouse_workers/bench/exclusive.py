"""Keeps two timings on one machine from sharing a device."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def exclusive(cache_dir: Path, device: str, say: Callable[[str], None]) -> Iterator[None]:
    """Holds among processes with the same cache folder. The kernel frees the lock of one that dies."""
    name = "cuda:0" if device == "cuda" else device
    cache_dir.mkdir(parents=True, exist_ok=True)
    with (cache_dir / f"timing-{name.replace(':', '')}.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another timing on {name} to end")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
