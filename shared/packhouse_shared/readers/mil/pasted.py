"""Recovers MIL text from what copying a web page leaves around it. Lines keep their numbers."""

import html
import re

from packhouse_shared.errors import InputError

_START = re.compile(r"\bprogram ?\( ?[0-9]+\.[0-9]+ ?\)")
_LOOKALIKES = str.maketrans({"\u201c": '"', "\u201d": '"', "\u200b": None, "\ufeff": None, "\u2212": "-"})
_MARKDOWN_ESCAPE = re.compile(r"\\([_\[\]<>(){}*-])")
# A table's bars, a line number, a quotation's mark or a diff's plus.
_MARGIN = re.compile(r"[\s|>+]*+(?:[0-9]++[\s|:.]*+)?")
_QUOTED_CELL = re.compile(r'^"(.*)"$', re.MULTILINE)
_RULE = re.compile(r"[\s|:-]*+")


def find_program(text: str, name: str) -> str:
    if not text.isascii():
        text = text.translate(_LOOKALIKES)
    start = _START.search(text)
    if not start:
        raise InputError(f"{name}: this is not MIL text, which starts with a line like `program(1.0)`")
    line_start = text.rfind("\n", 0, start.start()) + 1
    margin = text[line_start : start.start()]
    blank_lines = "\n" * text.count("\n", 0, line_start)
    numbered_above = text[:line_start].rstrip().rpartition("\n")[2].strip().isdigit()
    text = text[start.start() :]
    if "&lt;" in text and "<" not in text.partition("&lt;")[0]:
        text = html.unescape(text)
    if "\\[" in text or "\\_" in text or "\\<" in text:
        text = _MARKDOWN_ESCAPE.sub(r"\1", text)
    if (margin.strip() or numbered_above) and _MARGIN.fullmatch(margin):
        text = "\n".join(map(_without_margins, text.split("\n")))
    # A spreadsheet quotes a cell that has a comma or a quote, and doubles the quotes inside.
    text = _QUOTED_CELL.sub(lambda cell: cell[1].replace('""', '"'), text)
    return blank_lines + text


def _without_margins(line: str) -> str:
    margin = _RULE.fullmatch(line) or _MARGIN.match(line)
    return line[margin.end() if margin else 0 :].rstrip().rstrip("|")
