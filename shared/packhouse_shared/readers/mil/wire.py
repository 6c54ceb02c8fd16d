"""Protobuf's wire format. Fields go by their numbers in Core ML's schema."""

from collections.abc import Iterator

from packhouse_shared.readers.flatbuffer import DamagedError

_FIXED_SIZES = {1: 8, 5: 4}
_EMPTY = memoryview(b"")
# Far above any real message, and low enough that a file of tiny fields can't fill memory.
_MAX_FIELDS = 500_000


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            raise DamagedError("it ends in the middle of a number; it may be cut short")
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
    raise DamagedError("a number runs over ten bytes")


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


class Message:
    __slots__ = ("data", "fields")

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.fields: dict[int, list[int | memoryview]] = {}
        at, end, count = 0, len(data), 0
        while at < end:
            key, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
            wire_type = key & 7
            value: int | memoryview
            if wire_type == 0:
                value, at = _varint(data, at)
            elif wire_type == 2 or wire_type in _FIXED_SIZES:
                size, at = _varint(data, at) if wire_type == 2 else (_FIXED_SIZES[wire_type], at)
                if at + size > end:
                    raise DamagedError(
                        f"a field of {size:,} bytes has only {end - at:,}; it may be cut short"
                    )
                value, at = data[at : at + size], at + size
            else:
                raise DamagedError("it is not a protobuf message")
            count += 1
            if key < 8 or count > _MAX_FIELDS:
                raise DamagedError("it is not a protobuf message, or one with too many fields")
            self.fields.setdefault(key >> 3, []).append(value)

    def __contains__(self, field: int) -> bool:
        return field in self.fields

    def _parts(self, field: int) -> Iterator[memoryview]:
        for value in self.fields.get(field, ()):
            if isinstance(value, int):
                raise DamagedError(f"field {field} holds a number where a message or text belongs")
            yield value

    def raw(self, field: int) -> memoryview:
        last = _EMPTY
        for last in self._parts(field):  # noqa: B007
            pass
        return last

    def joined(self, field: int) -> bytes:
        """The bytes of a repeated field of fixed width, packed or not."""
        return b"".join(self._parts(field))

    def message(self, field: int) -> "Message":
        return Message(self.raw(field))

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self._parts(field))

    def entries(self, field: int) -> Iterator[tuple[str, "Message"]]:
        """A map from text to messages."""
        return ((entry.text(1), entry.message(2)) for entry in self.messages(field))

    def texts(self, field: int) -> list[str]:
        try:
            return [str(part, "utf-8") for part in self._parts(field)]
        except UnicodeDecodeError:
            raise DamagedError("a name or string is not UTF-8") from None

    def text(self, field: int) -> str:
        return self.texts(field)[-1] if field in self.fields else ""

    def integers(self, field: int) -> list[int]:
        found = []
        for value in self.fields.get(field, ()):
            if isinstance(value, int):
                found.append(_signed(value))
                continue
            at = 0
            while at < len(value):
                number, at = _varint(value, at)
                found.append(_signed(number))
        return found

    def integer(self, field: int) -> int:
        return (self.integers(field) or [0])[-1]
