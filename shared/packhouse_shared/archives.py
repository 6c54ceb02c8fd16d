"""Zip archives from strangers, which must not write outside their folder or expand without bound."""

import io
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

from packhouse_shared.errors import InputError, unreadable

MAX_BYTES = 64 * 10**9
MAX_FILES = 100_000
_MAX_DEPTH = 64
_MAX_INDEX_BYTES = 32 * 10**6
# Weights barely compress, but a small model of zeros may shrink a thousandfold.
_MAX_RATIO = 100
_HARMLESS_BYTES = 256 * 10**6
_CHUNK = 1 << 20


class _IndexGuard(io.BufferedReader):
    """zipfile loads the whole index with one read, before its entries can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_INDEX_BYTES:
            raise zipfile.BadZipFile(f"its index is over {_MAX_INDEX_BYTES:,} bytes")
        return super().read(size)


@contextmanager
def _opened(archive: Path, max_bytes: int, max_files: int) -> Iterator[zipfile.ZipFile]:
    try:
        file = _IndexGuard(io.FileIO(archive))
    except OSError as error:
        raise unreadable(archive, error) from None
    with file:
        begins_as_zip = file.read(4) == b"PK\x03\x04"
        try:
            opened = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            if "not a zip file" not in str(error):
                raise InputError(f"{archive.name} is a damaged zip archive: {error}") from None
            if begins_as_zip:
                raise InputError(f"{archive.name} is truncated: the zip archive's end is missing") from None
            raise InputError(f"{archive.name} is not a zip archive") from None
        entries = opened.infolist()
        if len(entries) > max_files:
            raise InputError(f"{archive.name} holds {len(entries):,} files; the limit is {max_files:,}")
        size = archive.stat().st_size
        limit = min(max_bytes, max(_HARMLESS_BYTES, _MAX_RATIO * size))
        total = sum(entry.file_size for entry in entries)
        if total > limit:
            raise InputError(f"{archive.name} would expand to {total:,} bytes; the limit is {limit:,}")
        for entry in entries:
            place = f"{archive.name}: {entry.filename!r}"
            if entry.flag_bits & 1:
                raise InputError(f"{place} is encrypted")
            # zipfile inflates bzip2 and LZMA with no bound on one step's output.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{place} uses a compression other than deflate")
            if not 0 <= entry.header_offset <= size - entry.compress_size:
                raise InputError(f"{place} is truncated or damaged: it lies outside the archive")
        yield opened


def check_expansion(archive: Path) -> None:
    """Judges by the sizes in the index, which are what torch allocates and the most that it inflates."""
    with _opened(archive, MAX_BYTES, MAX_FILES):
        pass


def names(archive: Path) -> list[str]:
    with _opened(archive, MAX_BYTES, MAX_FILES) as opened:
        return opened.namelist()


def _relative(archive: Path, entry: zipfile.ZipInfo) -> PurePosixPath:
    path = PurePosixPath(entry.filename.replace("\\", "/"))
    place = f"{archive.name}: {entry.filename!r}"
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(entry.filename).drive:
        raise InputError(f"{place} would be written outside the archive's folder")
    if len(path.parts) > _MAX_DEPTH:
        raise InputError(f"{place} is nested over {_MAX_DEPTH} folders deep")
    if any(len(part.encode()) > 255 for part in path.parts) or len(entry.filename.encode()) > 1024:
        raise InputError(f"{place} is too long a name")
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise InputError(f"{place} is a link or a special file; only files and folders are allowed")
    return path


def extract(archive: Path, into: Path, *, max_bytes: int = MAX_BYTES, max_files: int = MAX_FILES) -> None:
    """Overwrites nothing. A refused archive leaves nothing behind in `into`."""
    with _opened(archive, max_bytes, max_files) as opened:
        entries = [(entry, _relative(archive, entry)) for entry in opened.infolist()]
        paths: set[PurePosixPath] = set()
        for _, path in entries:
            paths.update(part for part in (path, *path.parents) if part.parts)
            if len(paths) > max_files:
                raise InputError(f"{archive.name} holds over {max_files:,} files and folders")
        tops = [into / path for path in sorted(paths) if len(path.parts) == 1]
        for top in tops:
            if top.is_symlink() or top.exists():
                raise InputError(f"{archive.name}: {top.name!r} already exists in {into}")
        into.mkdir(parents=True, exist_ok=True)
        try:
            for entry, path in entries:
                _write(archive, opened, entry, into / path)
        except BaseException:
            for top in tops:
                if top.is_dir():
                    shutil.rmtree(top)
                top.unlink(missing_ok=True)
            raise


def _write(archive: Path, opened: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> None:
    place = f"{archive.name}: {entry.filename!r}"
    try:
        if entry.filename.endswith(("/", "\\")):
            target.mkdir(parents=True, exist_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with opened.open(entry) as source, target.open("xb") as file:
            # zipfile stops at the size in the index, so an index that lies fails the checksum instead.
            shutil.copyfileobj(source, file, _CHUNK)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{place} clashes with another entry of the same name") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"{place} is damaged: {error}") from None


def pack(folder: Path, archive: Path) -> None:
    """The same names and contents give the same bytes, whatever their dates and permissions."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    with zipfile.ZipFile(archive, "w") as packed:
        for name, path in sorted(paths.items()):
            if path.is_file():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                entry.file_size = path.stat().st_size  # tells zipfile when it needs zip64
                with path.open("rb") as source, packed.open(entry, "w") as target:
                    shutil.copyfileobj(source, target, _CHUNK)
            elif path.is_symlink() or not path.is_dir():
                raise InputError(f"{path} is a link to a folder, a broken link or a special file")
            elif not any(path.iterdir()):
                entry = zipfile.ZipInfo(f"{name}/")
                entry.external_attr = (stat.S_IFDIR | 0o755) << 16
                packed.writestr(entry, b"")
