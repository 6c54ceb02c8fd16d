"""A folder to work in. A lock tells living processes' folders from those that killed ones left."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "packhouse-work-"
# Made once the folder is locked, so that a new one is never taken for a left one.
_INSIDE = "files"


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def workspace(parent: Path | None = None) -> Iterator[Path]:
    """In the system's temporary folder by default. Removes what this user's killed processes left there."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    for other in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, RecursionError):
            if other.stat().st_uid == os.getuid() and (other / _INSIDE).exists():
                with _locked(other, fcntl.LOCK_NB):
                    shutil.rmtree(other)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        with suppress(OSError):  # Some network file systems lock no folder, and then none is removed.
            stack.enter_context(_locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        (folder / _INSIDE).mkdir()
        yield folder / _INSIDE
