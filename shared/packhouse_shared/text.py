"""Reads text files as editors really save them."""

import codecs
from pathlib import Path

from packhouse_shared.errors import InputError, unreadable

# UTF-32 first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(data: bytes, name: str) -> str:
    """UTF-8, or what a byte order mark says, with every line ending as "\\n"."""
    encoding = next((enc for mark, enc in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is not valid text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name}: this is binary data or UTF-16 without a byte order mark; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int = 64_000_000) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    return decode(data, str(path))
