"""Reads and writes a call's arguments as PyTorch's operator logs have them: `((T([2, 3], f16), 1), {})`."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from packhouse_shared.errors import InputError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 8

# Each type's name in torch, its name in a log, and its size.
_DTYPES = [
    ("float16", "f16", 2), ("bfloat16", "bf16", 2), ("float32", "f32", 4), ("float64", "f64", 8),
    ("complex32", "c32", 4), ("complex64", "c64", 8), ("complex128", "c128", 16),
    ("int8", "i8", 1), ("int16", "i16", 2), ("int32", "i32", 4), ("int64", "i64", 8),
    ("uint8", "u8", 1), ("uint16", "u16", 2), ("uint32", "u32", 4), ("uint64", "u64", 8), ("bool", "b8", 1),
    ("float8_e4m3fn", "f8e4m3fn", 1), ("float8_e5m2", "f8e5m2", 1),
]  # fmt: skip
ITEM_BYTES = {name: size for name, _, size in _DTYPES}
_SHORT = {name: short for name, short, _ in _DTYPES}
DTYPE_SPELLINGS = (
    {name: name for name in _SHORT}
    | {short: name for name, short in _SHORT.items()}
    | {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}
    | {"fp16": "float16", "fp32": "float32", "fp64": "float64"}
)
_TORCH_CONSTANTS = {
    "strided", "sparse_coo", "contiguous_format", "preserve_format", "channels_last", "channels_last_3d",
}  # fmt: skip
_WORDS = {"True": True, "False": False, "None": None, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}


class TensorSpec(NamedTuple):
    """`stride` is None for a contiguous tensor."""

    shape: tuple[int, ...]
    dtype: str
    stride: tuple[int, ...] | None = None

    @property
    def extent(self) -> int:
        """How many elements its storage holds."""
        if self.stride is None or 0 in self.shape:
            return math.prod(self.shape)
        return 1 + sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))

    @property
    def storage_bytes(self) -> int:
        return self.extent * ITEM_BYTES[self.dtype]


class Constant(NamedTuple):
    """A dtype, layout or memory format, by its name in torch."""

    name: str


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    named: dict[str, Any]


_SIZES = r"\s*((?:\d{1,18}\s*,\s*)*(?:\d{1,18}\s*)?)"
# A whole tensor, or a whole list of sizes, is one token: that is most of a log, and makes reading it quick.
_TOKEN = re.compile(
    rf"""\s*(?:
      T\(\s*[\[(]{_SIZES}[\])]\s*,\s*(?P<dtype>[\w.]+)\s*(?:,\s*(?:stride\s*=\s*)?[\[(]{_SIZES}[\])]\s*)?(?P<tensor>\))
    | \[{_SIZES}(?P<sizes>\])
    | (?P<mark>[()\[\]{{}},:])
    | (?P<number>[-+]?(?:\d{{1,40}}(?:\.\d{{0,40}})?|\.\d{{1,40}})(?:[eE][-+]?\d{{1,3}})?j?)
    | (?P<word>-?[A-Za-z_][\w.]*)
    | (?P<text>'(?:(?!['\\])[ -~])*'|"(?:(?!["\\])[ -~])*")
    | (?P<end>$)
    )""",
    re.VERBOSE | re.ASCII,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def _integers(text: str) -> list[int]:
    return [int(part) for part in text.replace(",", " ").split()]


def _dtype(word: str) -> str | None:
    return DTYPE_SPELLINGS.get(word.lower().removeprefix("torch."))


# A log names the same tensors again and again.
@lru_cache(2**14)
def _tensor(sizes: str, typed: str, steps: str | None) -> TensorSpec:
    shape, dtype = tuple(_integers(sizes)), _dtype(typed)
    stride = None if steps is None else tuple(_integers(steps))
    if dtype is None:
        raise ValueError(f"unknown dtype {typed[:30]!r}")
    if len(shape) > 64:
        raise ValueError("a tensor has at most 64 dimensions")
    if stride is not None and len(stride) != len(shape):
        raise ValueError(f"{len(shape)} sizes need as many strides, not {len(stride)}")
    return TensorSpec(shape, dtype, stride)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._start = self._end = 0

    def error(self, message: str) -> InputError:
        found = self._text[self._start :].strip()
        return InputError(f"{message}, at {found[:30]!r}" if found else f"{message}, but the arguments end")

    def next(self) -> re.Match[str]:
        self._start = self._end
        token = _TOKEN.match(self._text, self._start)
        if token is None:
            raise self.error("expected a tensor, number, list or constant")
        self._end = token.end()
        return token

    def value(self, token: re.Match[str], depth: int) -> Any:
        kind = token.lastgroup
        if kind == "tensor":
            try:
                return _tensor(*token.group(1, 2, 3))
            except ValueError as error:
                raise self.error(str(error)) from None
        if kind == "sizes":
            return _integers(token[5])
        if kind == "number":
            text = token[kind]
            return (
                complex(text)
                if text[-1] == "j"
                else int(text)
                if text.lstrip("+-").isdigit()
                else float(text)
            )
        if kind == "word":
            return self._word(token[kind])
        if kind == "text":
            return token[kind][1:-1]
        if token["mark"] in _CLOSERS:
            return self._collection(token["mark"], depth + 1)
        raise self.error("expected a value")

    def _word(self, word: str) -> Any:
        if word in _WORDS:
            return _WORDS[word]
        if word.removeprefix("torch.") in _TORCH_CONSTANTS:
            return Constant(word.removeprefix("torch."))
        if dtype := _dtype(word):
            return Constant(dtype)
        if word == "T":
            raise self.error("write a tensor like T([2, 3], f16) or T([2, 3], f16, stride=(1, 2))")
        raise self.error(f"unknown name {word[:60]!r}")

    def _collection(self, opener: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self.error(f"nested deeper than the limit of {MAX_DEPTH} levels")
        closer, items = _CLOSERS[opener], []
        while (token := self.next())["mark"] != closer:
            item = self.value(token, depth)
            if opener == "{":
                if not isinstance(item, str) or self.next()["mark"] != ":":
                    raise self.error("expected a quoted name and a colon")
                item = (item, self.value(self.next(), depth))
            items.append(item)
            if self._text.startswith(",", self._end):
                self._end += 1
                continue
            mark = self.next()["mark"]
            if mark == closer:
                break
            if mark != ",":
                raise self.error(f"expected a comma or {closer}")
        return dict(items) if opener == "{" else tuple(items) if opener == "(" else items


def parse_arguments(text: str) -> Arguments:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the arguments are longer than the limit of {MAX_LENGTH:,} characters")
    parser = _Parser(text)
    call = parser.value(parser.next(), 0)
    if parser.next().lastgroup != "end":
        raise parser.error("expected nothing more")
    if not (type(call) is tuple and len(call) == 2 and type(call[0]) is tuple and type(call[1]) is dict):
        raise InputError("expected the arguments as ((positional, ...), {'name': value})")
    return Arguments(*call)


def format_arguments(arguments: Arguments) -> str:
    return _format(tuple(arguments))


def _format(value: Any) -> str:
    kind = type(value)
    if kind is int:
        return str(value)
    if kind is TensorSpec:
        stride = "" if value.stride is None else f", stride={value.stride}"
        return f"T({list(value.shape)}, {_SHORT[value.dtype]}{stride})"
    if kind is list:
        return f"[{', '.join(map(_format, value))}]"
    if kind is tuple:
        return f"({', '.join(map(_format, value))}{',' if len(value) == 1 else ''})"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {_format(each)}" for key, each in value.items()) + "}"
    if kind is Constant:
        # PyTorch spells these two out where they are not a tensor's type.
        short = value.name in _SHORT and value.name not in ("bool", "uint8")
        return _SHORT[value.name] if short else f"torch.{value.name}"
    if kind is str:
        return f'"{value}"' if "'" in value else f"'{value}'"
    return f"{value.imag!r}j" if kind is complex and not value.real else repr(value)


def leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple, Arguments, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def tensors_in(value: Any) -> list[TensorSpec]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, TensorSpec)]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is Arguments:
        return Arguments(*map_leaves(change, tuple(value)))
    if type(value) is dict:
        return {key: map_leaves(change, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(change, each) for each in value)
    return change(value)
