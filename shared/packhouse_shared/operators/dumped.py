"""A short cut through lists in the exact layout that PyTorch, ExecuTorch and packhouse dump.

Nearly all of such a file is two long sections whose entries repeat from model to model. Matching them as text
is many times as fast as parsing them. Anything else about a section leaves it to the YAML parser.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from packhouse_shared.operators.lists import FLAG_KEYS
from packhouse_shared.operators.names import KERNEL_KEY, OPERATOR

_DEBUG_INFO = re.compile(r"\n    debug_info:(?:\n    - [\w/][\w./@+-]*)+(?=\n    i)")
_FLAGS = re.compile(
    f"({OPERATOR.pattern}):" + "".join(f"\n    {key}: (true|false)" for key in FLAG_KEYS), re.ASCII
)
_KEYS = re.compile(rf"({OPERATOR.pattern}):((?:\n  - (?:{KERNEL_KEY.pattern}))+)", re.ASCII)
_SECTION_END = re.compile(r"\n(?! )")
_NEXT_ENTRY = re.compile(r"\n  (?=\w)")


class Taken(NamedTuple):
    # By the name of their field in `OperatorList`.
    sections: dict[str, Any]
    # The text with those sections empty.
    rest: str


@lru_cache(maxsize=65536)
def _operator(entry: str) -> tuple[str, int] | None:
    found = _FLAGS.fullmatch(entry)
    if not found:
        return None
    return found[1], sum(
        bit for bit, flag in zip(FLAG_KEYS.values(), found.groups()[1:], strict=True) if flag == "true"
    )


@lru_cache(maxsize=65536)
def _kernel_keys(entry: str) -> tuple[str, frozenset[str]] | None:
    found = _KEYS.fullmatch(entry)
    return (found[1], frozenset(found[2].split("\n  - ")[1:])) if found else None


_SECTIONS: dict[str, Callable[[str], Any]] = {"operators": _operator, "et_kernel_metadata": _kernel_keys}


def take_sections(text: str) -> Taken | None:
    sections = {}
    text = f"\n{text}\n"
    for key, read_entry in _SECTIONS.items():
        before, title, after = text.partition(f"\n{key}:\n")
        end = _SECTION_END.search(after)
        if not (title and end):
            continue
        body = _DEBUG_INFO.sub("", after[: end.start()])
        start, *texts = _NEXT_ENTRY.split(f"\n{body}")
        entries = list(map(read_entry, texts))
        if start or None in entries or len(section := dict(entries)) < len(entries):
            continue
        sections[key] = section
        text = f"{before}\n{key}: {{}}{after[end.start() :]}"
    return Taken(sections, text) if sections else None
