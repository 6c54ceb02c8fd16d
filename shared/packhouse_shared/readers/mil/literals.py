"""Numbers, truth values and strings as MIL text writes them."""

import re
from typing import Any

from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.program import BITS, is_float

_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}
_TRUTH = {"true": True, "false": False}


def unquote(token: str) -> str:
    if len(token) < 2 or token[0] != '"' or token[-1] != '"':
        raise DamagedError(f"expected text in quotes, found {token[:40]!r}")
    return _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), token[1:-1])


def literal(token: str) -> str | bool | int | float:
    """A value whose type only its spelling tells."""
    if token[0] == '"':
        return unquote(token)
    if token in _TRUTH:
        return _TRUTH[token]
    return _scalar(token, "int64" if token.lstrip("-").isdigit() else "fp64")


def scalars(nested: Any, dtype: str) -> list[Any]:
    """The flat values of a tensor, from its nested tokens."""
    if isinstance(nested, str):
        return [_scalar(nested, dtype)]
    return [value for part in nested for value in scalars(part, dtype)]


def _scalar(token: str, dtype: str) -> str | bool | int | float:
    if dtype == "string":
        return unquote(token)
    try:
        if dtype == "bool":
            return _TRUTH[token]
        if is_float(dtype):
            return float.fromhex(token) if "x" in token.lower() else float(token)
        lowest = 0 if dtype.startswith("u") else -(2 ** (BITS[dtype] - 1))
        if lowest <= (value := int(token)) < lowest + 2 ** BITS[dtype]:
            return value
    except (KeyError, ValueError, OverflowError):
        pass
    raise DamagedError(f"{token[:40]!r} is not a value of type {dtype}")
