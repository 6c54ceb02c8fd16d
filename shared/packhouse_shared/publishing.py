"""Changes several files of a user's folder in one step, and never a file that isn't ours.

A rename changes one name. So each file that is to change first becomes a link to its own old content, through
one shared link. Turning that link to the new contents is the step. Then real files take the links' places.
Whenever the process dies, a reader finds all the old files or all the new, and the next claim tidies up.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from packhouse_shared.errors import InputError, MachineError

_WORK = ".packhouse-writing"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def claim(path: Path, *, wait: bool = True) -> Iterator["Folder"]:
    """Makes the folder if need be, and keeps other packhouse commands from writing to it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} can't be the output folder: {error.strerror}") from None
    with _alone_in(path, wait):
        folder = Folder(path)
        folder._tidy()
        try:
            yield folder
        finally:
            folder._tidy()


@contextmanager
def _alone_in(path: Path, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise InputError(
                f"another packhouse command is writing to {path}; wait for it, or choose another --out"
            ) from None
        except OSError:
            pass  # Some network file systems lock no folder.
        yield
    finally:
        os.close(descriptor)


class Folder:
    """Names are relative to `path`, with forward slashes."""

    def __init__(self, path: Path) -> None:
        self.path, self._work = path, path / _WORK
        self._current, self._journal = self._work / "current", self._work / "names.json"

    def scratch(self) -> Path:
        """An empty folder on the same disk, which lasts until `publish` or the end of the claim."""
        (self._work / "scratch").mkdir(parents=True)
        return self._work / "scratch"

    def require_ours(self, names: Iterable[str], ours: Collection[str]) -> None:
        """Refuses if a file that isn't ours has one of these names, or the name of a folder above one."""
        for name in names:
            above = (each for each in Path(name).parents if (self.path / each).is_file())
            blocker = next(above, Path(name))
            if blocker.as_posix() not in ours and os.path.lexists(self.path / blocker):
                raise InputError(
                    f"{self.path / blocker} is in the way, and this command didn't write it; "
                    "move it, or choose another --out"
                )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A failed copy would name its source, on another disk."""
        try:
            yield
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise MachineError(
                f"{self.path}: {str(error.strerror).lower()}; what it held is as it was"
            ) from None

    def publish(self, files: Mapping[str, bytes | Path], ours: Collection[str]) -> list[str]:
        """`files` take the place of `ours`. A Path is moved in. Gives the names that it had to write."""
        # Build systems go by modification time, so an equal file must not be touched.
        changed = [name for name, content in files.items() if not _holds(self.path / name, content)]
        removed = [name for name in ours if name not in files and os.path.lexists(self.path / name)]
        self.require_ours(changed, ours)
        if changed or removed:
            with self.writing():
                for name in changed:
                    _stage(files[name], self._work / "new" / name)
                self._swap(removed, changed)
            self._tidy()
        return changed

    def _swap(self, removed: list[str], changed: list[str]) -> None:
        try:
            self._link_to_old([*removed, *changed])
            self._link(self._current, self._work / "new")
        except OSError as error:
            self._settle()
            if error.errno in NO_ROOM:
                raise
            # A file system with no links, such as exFAT, can only be changed one file after another.
            for name in removed:
                self._remove(name)
            for name in changed:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self._work / "new" / name).replace(self.path / name)

    def _link_to_old(self, names: list[str]) -> None:
        _stage(json.dumps(names).encode(), self._journal)
        for name in names:
            if (self.path / name).exists():
                (self._work / "old" / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.path / name, self._work / "old" / name)
        self._link(self._current, self._work / "old")
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            self._link(self.path / name, self._current, name)

    def _link(self, link: Path, to: Path, *below: str) -> None:
        """Relative, so that it still holds in a folder that was moved."""
        target = Path(os.path.relpath(to.parent.resolve() / to.name, link.parent.resolve()), *below)
        (self._work / "link").symlink_to(target)
        (self._work / "link").replace(link)

    def _settle(self) -> None:
        """Replaces each link by the file that it stands for, old or new."""
        if not self._current.is_symlink():
            return
        for name in json.loads(self._journal.read_bytes()):
            path = self.path / name
            if not is_plain(name) or not (path.is_symlink() and _WORK in path.readlink().parts):
                continue
            if (self._current / name).exists():
                (self._current / name).replace(path)
            else:
                self._remove(name)
        self._current.unlink()

    def _tidy(self) -> None:
        if self._work.exists():
            self._settle()
            shutil.rmtree(self._work)

    def _remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.path / folder).rmdir()


def is_plain(name: str) -> bool:
    """Whether it stays inside its folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


def _holds(path: Path, content: bytes | Path) -> bool:
    if not path.is_file():
        return False
    if isinstance(content, bytes):
        return path.stat().st_size == len(content) and path.read_bytes() == content
    with path.open("rb") as old, content.open("rb") as new:
        while (chunk := old.read(1 << 20)) == new.read(1 << 20):
            if not chunk:
                return True
    return False


def _stage(content: bytes | Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.move(content, path)
    else:
        path.write_bytes(content)
    # Windows flushes only what is open for writing.
    with path.open("r+b" if sys.platform == "win32" else "rb") as file:
        os.fsync(file.fileno())
