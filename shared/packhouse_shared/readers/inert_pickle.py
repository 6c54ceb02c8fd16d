"""Reads the pickles that TorchScript writes as plain data: nothing is imported, called or even hashed."""

import struct
from typing import Any

from packhouse_shared.readers.flatbuffer import DamagedError

_MAX_OPCODES = 4_000_000


# Stands for whatever a real unpickler would have looked up or built: a name, an object, a list, a dict.
INERT = object()

_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): (), ord("}"): INERT, ord("]"): INERT}
_NUMBERS = {ord("M"): struct.Struct("<H"), ord("J"): struct.Struct("<i"), ord("G"): struct.Struct(">d")}
_U32 = struct.Struct("<I")
# Opcodes that would run code or fill a container: how many values each takes, and what it leaves.
_SKIPPED: dict[int, tuple[int, tuple[object, ...]]] = {
    ord("R"): (2, (INERT,)),
    0x81: (2, (INERT,)),
    ord("Q"): (1, (INERT,)),
    ord("b"): (1, ()),
    ord("a"): (1, ()),
    ord("s"): (2, ()),
}


def load(data: bytes, name: str) -> Any:
    """Numbers, text and tuples come back as themselves; all else is `INERT`."""
    try:
        return _load(data)
    except (IndexError, KeyError, ValueError, struct.error):
        raise DamagedError(f"{name} is cut short or is not a valid pickle") from None
    except DamagedError as error:
        raise DamagedError(f"{name} {error}") from None


def _load(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    push = stack.append
    at = 0
    # One flat loop, commonest opcodes first: this is most of the time that listing a .ptl takes.
    for _ in range(_MAX_OPCODES):
        code = data[at]
        at += 1
        if code == 0x4B:  # BININT1
            push(data[at])
            at += 1
        elif code == 0x68:  # BINGET
            push(memo[data[at]])
            at += 1
        elif 0x85 <= code <= 0x87:  # TUPLE1 to TUPLE3
            stack[0x84 - code :] = [tuple(stack[0x84 - code :])]
        elif code in _NUMBERS:
            push(_NUMBERS[code].unpack_from(data, at)[0])
            at += _NUMBERS[code].size
        elif code == 0x71:  # BINPUT
            memo[data[at]] = stack[-1]
            at += 1
        elif code == 0x72:  # LONG_BINPUT
            memo[_U32.unpack_from(data, at)[0]] = stack[-1]
            at += 4
        elif code == 0x6A:  # LONG_BINGET
            push(memo[_U32.unpack_from(data, at)[0]])
            at += 4
        elif code == 0x58:  # BINUNICODE
            end = at + 4 + _U32.unpack_from(data, at)[0]
            push(data[at + 4 : end].decode(errors="replace"))
            at = end
        elif code in _CONSTANTS:
            push(_CONSTANTS[code])
        elif code == 0x28:  # MARK
            marks.append(len(stack))
        elif code == 0x74:  # TUPLE
            start = marks.pop()
            stack[start:] = [tuple(stack[start:])]
        elif code in (0x65, 0x75):  # APPENDS, SETITEMS
            del stack[marks.pop() :]
        elif code in _SKIPPED:
            taken, left = _SKIPPED[code]
            stack[-taken:] = left
        elif code == 0x63:  # GLOBAL
            at = data.index(b"\n", data.index(b"\n", at) + 1) + 1
            push(INERT)
        elif code == 0x8A:  # LONG1
            end = at + 1 + data[at]
            push(int.from_bytes(data[at + 1 : end], "little", signed=True))
            at = end
        elif code == 0x80:  # PROTO
            at += 1
        elif code == 0x2E:  # STOP
            return stack[-1]
        else:
            raise DamagedError(
                f"has the opcode {code:#04x} at byte {at - 1:,}, which TorchScript never writes"
            )
    raise DamagedError(f"has more than the limit of {_MAX_OPCODES:,} opcodes")
