"""The folder that a child writes: how much it holds, and whether the parent can safely read it."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from packhouse_shared.errors import RefusedError

BLOCK = 4096  # the least that a file counts for, which bounds their number too
_MAX_DEPTH = 100
_KINDS = {stat.S_IFLNK: "a symbolic link", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}


def _walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Follows no link, and bears with a child that is still at work."""
    pending = [(str(folder), 0)]
    while pending:
        path, depth = pending.pop()
        try:
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                if depth > _MAX_DEPTH:
                    raise RefusedError(f"The model's process nested folders over {_MAX_DEPTH} deep")
                pending += ((os.path.join(path, name), depth + 1) for name in os.listdir(path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise RefusedError(f"The model's process made an unreadable folder: {error.strerror}") from None


def used_bytes(folder: Path) -> int:
    """Sparse files count in full, as whoever copies them pays in full."""
    return sum(max(status.st_size, BLOCK) for _, status in _walk(folder))


def hazards(folder: Path) -> dict[tuple[str, int], str]:
    """What could lead a reader out of the folder or block it: descriptions, by path and inode."""
    found = {}
    links: dict[tuple[int, int], list[str]] = defaultdict(list)
    for path, status in _walk(folder):
        if stat.S_ISREG(status.st_mode):
            if status.st_nlink > 1:
                links[status.st_ino, status.st_nlink].append(path)
        elif not stat.S_ISDIR(status.st_mode):
            found[path, status.st_ino] = _KINDS.get(stat.S_IFMT(status.st_mode), "a device")
    for (inode, count), paths in links.items():
        if len(paths) < count:
            found |= {(path, inode): "a hard link to an outside file" for path in paths}
    return found


def remove_hazards(folder: Path, known: dict[tuple[str, int], str]) -> RefusedError | None:
    """Spares those in `known`, which the parent put there itself."""
    new = sorted((key[0], kind) for key, kind in hazards(folder).items() if key not in known)
    for path, _ in new:
        os.unlink(path)
    if not new:
        return None
    name, kind = os.path.relpath(new[0][0], folder), new[0][1]
    return RefusedError(f"The model's process left {kind}, {name!r}; only files and folders are allowed")
