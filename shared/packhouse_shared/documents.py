"""Loads YAML or JSON within limits, and remembers the line of every key."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text

MAX_DEPTH = 32
MAX_VALUES = 1_000_000

Location = tuple[str | int, ...]

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SURROGATE_PAIR = re.compile(r"(?<!\\)((?:\\\\)*)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
# Text copied from a web page comes with its code fence, and with no-break spaces to indent and separate.
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_PASTED_SPACES = re.compile(r"^[ \xa0-]*(?:\w+:[ \xa0]+)?", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")
# A line that is no `key: value`, and no list's item of one word.
_BARE_WORDS = re.compile(r"\s*(- +\S+ +)?\w(?:[^:]|:\S)*")
_NO_KEY = re.compile("mapping values|expected key|expected <block end>")
_NO_COLON = "expected `key: value`; this line lacks the colon, or the space after it"
_NULLS = {"", "~", "null", "Null", "NULL"}


def canonical_key(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error message that offers the nearest known word, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.6)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of: {', '.join(known)}"


@dataclass
class Document:
    """Scalars stay the text that was typed (`1.10`, `no`), or None; a schema decides what they mean."""

    name: str
    data: Any
    lines: dict[Location, int] = field(default_factory=dict)
    # As it was typed.
    text: str = ""

    def line(self, location: Location) -> int | None:
        """That of the nearest enclosing key that exists."""
        wanted = _canonical(location)
        prefixes = (wanted[:length] for length in range(len(wanted), -1, -1))
        return next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)

    def place(self, location: Location) -> str:
        """`file:line: key.path`."""
        line = self.line(location)
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
        return self.name + (f":{line}" if line else "") + (f": {path}" if path else "")

    def error(self, location: Location, message: str) -> InputError:
        return InputError(f"{self.place(location)}: {message}")


def _canonical(location: Location) -> Location:
    return tuple(canonical_key(part) if isinstance(part, str) else part for part in location)


def load_document(path: Path, max_bytes: int = 1_000_000) -> Document:
    return parse_document(read_text(path, max_bytes), str(path))


def parse_document(text: str, name: str) -> Document:
    document = Document(name, None, text=text)
    if text.lstrip().startswith(("{", "[", '"')):
        # JSON writes an emoji as two escapes, which YAML doesn't take.
        text = _SURROGATE_PAIR.sub(lambda match: match[1] + json.loads(f'"{match[2]}"'), text)
    text = _PASTED_SPACES.sub(lambda match: match[0].replace("\xa0", " "), _FENCE.sub("", text))
    try:
        return _Builder(document, yaml.parse(text, Loader=_Loader)).build()
    except yaml.MarkedYAMLError as error:
        index, fault = _syntax_fault(error, text.split("\n"))
        raise InputError(f"{name}:{index + 1}: not valid YAML or JSON: {fault}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _syntax_fault(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """The line at fault, from 0, and the fault. A parser notices what a line lacks only on a later one."""
    mark, context = error.problem_mark, error.context or ""
    index = min(mark.line if mark else 0, len(lines) - 1)
    began = error.context_mark.line if error.context_mark else index
    filled = (each for each in reversed(range(index)) if _COMMENT.sub("", lines[each]).strip())
    above = next(filled, index)
    if lines[index].lstrip(" ").startswith("\t") and "flow" not in context:
        return index, f"{error.problem}; indent with spaces, not tabs"
    if "simple key" in context:
        return began, _NO_COLON
    if (
        "flow" not in context
        and _NO_KEY.search(str(error.problem))
        and _BARE_WORDS.fullmatch(_COMMENT.sub("", lines[above]))
    ):
        return above, _NO_COLON
    if "quoted scalar" in context and "end of stream" in str(error.problem):
        return began, "a quote opens here and never closes"
    if context.endswith(("flow mapping", "flow sequence")) and mark and began < mark.line:
        closer = "}" if context.endswith("mapping") else "]"
        rest = "\n".join(lines[began:])
        if rest.count(closer) < rest.count("{" if closer == "}" else "["):
            return began, f"this line opens a bracket that has no {closer!r}"
        if not lines[index][: mark.column].strip():
            return above, f"expected ',' or {closer!r} after this line"
    return index, str(error.problem)


class _Builder:
    """Works from parser events, so that limits apply before anything large is built."""

    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def build(self) -> Document:
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            if self._document.data is None:
                self._document.lines[()] = _line(event)
                self._document.data = self._value(event, ())
            elif self._value(event, ()) is not None:
                raise self._error(event, "a second document starts here; keep one to a file")
        return self._document

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._document.name}:{_line(event)}: {message}")

    def _value(self, event: Any, location: Location) -> Any:
        if len(location) > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"unknown alias *{event.anchor}")
            value, size = self._anchors[event.anchor]
            self._count += size
        elif isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(location)
        else:
            value = self._mapping(location)
        if self._count > MAX_VALUES:
            raise self._error(event, f"holds more than the limit of {MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = (value, self._count - before)
        return value

    def _sequence(self, location: Location) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            here = (*location, len(items))
            self._document.lines[here] = _line(event)
            items.append(self._value(event, here))
        return items

    def _mapping(self, location: Location) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text")
            if event.value in entries:
                raise self._error(event, f"the key {event.value!r} appears twice")
            here = (*location, canonical_key(event.value))
            self._document.lines[here] = _line(event)
            value = self._value(next(self._events), here)
            if event.value != "<<":
                entries[event.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._error(event, "<< merges only mappings")
                merged = base | merged
        return merged | entries


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
