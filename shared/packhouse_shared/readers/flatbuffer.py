"""Reads FlatBuffers that may be damaged: every offset is checked, and the total work is limited."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packhouse_shared.errors import InputError, unreadable

# Tables may share children, so a small file can describe a huge tree. A sound file costs less than its size.
_MAX_WORK = 10_000_000
_TABLE_WORK = 4
_TEXT_BYTES_PER_WORK = 8

Bytes = bytes | mmap.mmap


class DamagedError(Exception):
    """The bytes break their format's rules. `mapped` adds the file's name."""


@contextmanager
def mapped(path: Path, kind: str) -> Iterator[Bytes]:
    """A file's bytes, without reading its weights."""
    try:
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError:
        raise InputError(f"{path}: the file is empty") from None
    with data:
        if data[:23] == b"version https://git-lfs":
            raise InputError(f"{path}: this is a Git LFS pointer, not the file; run `git lfs pull`")
        try:
            yield data
        except DamagedError as error:
            raise InputError(f"{path}: damaged {kind}: {error}") from None


class Budget:
    def __init__(self, file_size: int) -> None:
        self._left = min(10_000 + 4 * file_size, _MAX_WORK)

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise DamagedError("it describes more entries than the limit for a file of its size")


class Buffer:
    """The FlatBuffer at `data[start:end]`. Positions count from the start of `data`."""

    def __init__(self, data: Bytes, start: int, end: int, budget: Budget) -> None:
        self.data = data
        self.start = start
        self.end = min(end, len(data))
        self.budget = budget

    @property
    def identifier(self) -> bytes:
        return self.data[self.start + 4 : min(self.start + 8, self.end)]

    def root(self) -> "Table":
        return Table(self, self.follow(self.start))

    def check(self, position: int, size: int) -> None:
        if position < self.start or position + size > self.end:
            raise DamagedError(
                f"it points to {size:,} bytes at byte {position:,}, but the data ends at byte {self.end:,}"
            )

    def unpack(self, layout: str, position: int) -> tuple[Any, ...]:
        layout = "<" + layout
        self.check(position, struct.calcsize(layout))
        return struct.unpack_from(layout, self.data, position)

    def follow(self, position: int) -> int:
        return position + int(self.unpack("I", position)[0])

    def text(self, position: int) -> str:
        (size,) = self.unpack("I", position)
        self.check(position + 4, size)
        self.budget.spend(1 + size // _TEXT_BYTES_PER_WORK)
        try:
            return self.data[position + 4 : position + 4 + size].decode()
        except UnicodeDecodeError:
            raise DamagedError(f"the text at byte {position:,} is not UTF-8") from None


class Table:
    """Fields go by their place in the schema. A union takes two places: its kind, then its table."""

    __slots__ = ("_buffer", "_offsets", "position")
    _MAX_FIELDS = 32

    def __init__(self, buffer: Buffer, position: int) -> None:
        buffer.budget.spend(_TABLE_WORK)
        directory = position - buffer.unpack("i", position)[0]
        (size,) = buffer.unpack("H", directory)
        if size < 4:
            raise DamagedError(f"the table at byte {position:,} has no field directory")
        self._buffer = buffer
        self.position = position
        self._offsets = buffer.unpack(f"{min(size // 2 - 2, self._MAX_FIELDS)}H", directory + 4)

    def _find(self, field: int) -> int | None:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self.position + offset if offset else None

    def number(self, field: int, code: str, default: int = 0) -> Any:
        position = self._find(field)
        return default if position is None else self._buffer.unpack(code, position)[0]

    def table(self, field: int) -> "Table | None":
        position = self._find(field)
        return None if position is None else Table(self._buffer, self._buffer.follow(position))

    def required(self, field: int, what: str) -> "Table":
        table = self.table(field)
        if table is None:
            raise DamagedError(f"the table at byte {self.position:,} lacks its {what}")
        return table

    def text(self, field: int) -> str:
        position = self._find(field)
        return "" if position is None else self._buffer.text(self._buffer.follow(position))

    def span(self, field: int, item_size: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        position = self._find(field)
        if position is None:
            return self._buffer.start, 0
        position = self._buffer.follow(position)
        (count,) = self._buffer.unpack("I", position)
        self._buffer.check(position + 4, count * item_size)
        return position + 4, count

    def raw(self, field: int, item_size: int = 1) -> bytes:
        start, count = self.span(field, item_size)
        self._buffer.budget.spend(count * item_size // _TEXT_BYTES_PER_WORK)
        return self._buffer.data[start : start + count * item_size]

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self.span(field, struct.calcsize("<" + code))
        self._buffer.budget.spend(count)
        return self._buffer.unpack(f"{count}{code}", start)

    def _targets(self, field: int) -> Iterator[int]:
        start, count = self.span(field, 4)
        return map(self._buffer.follow, range(start, start + 4 * count, 4))

    def tables(self, field: int) -> list["Table"]:
        return [Table(self._buffer, position) for position in self._targets(field)]

    def texts(self, field: int) -> list[str]:
        return [self._buffer.text(position) for position in self._targets(field)]

    def table_at(self, field: int, index: int, what: str) -> "Table":
        start, count = self.span(field, 4)
        if not 0 <= index < count:
            raise DamagedError(f"it refers to {what} {index}, but has {count}")
        return Table(self._buffer, self._buffer.follow(start + 4 * index))
