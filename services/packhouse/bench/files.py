"""Reads cases from operator logs, tables, CSV, JSON Lines, a build's manifest or an earlier run."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packhouse_shared.bench.arguments import MAX_LENGTH, format_arguments, parse_arguments
from packhouse_shared.bench.cases import Case, merge, operator_name
from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text

MAX_CASES = 200_000
_LONGEST_NAME = 500
_SUFFIXES = {".txt", ".log", ".csv", ".tsv", ".jsonl", ".ndjson", ".md"}
_COLUMNS = {
    "operator": "operator", "operatorname": "operator", "op": "operator", "opname": "operator",
    "model": "model", "usedinmodel": "model", "modelname": "model",
    "args": "args", "arguments": "args", "inputs": "args",
    "count": "count", "cnt": "count", "calls": "count", "counts": "count", "callcount": "count",
    "numcalls": "count", "ncalls": "count", "frequency": "count", "occurrences": "count",
}  # fmt: skip
_OPERATOR_LINE = re.compile(r"operator\s*:\s*(.*)", re.IGNORECASE)
_COUNT_LINE = re.compile(r"cnt\s*:\s*([^,]*+(?:,\d{3}(?=\s*,))*),(.*)", re.IGNORECASE)
# What is left of an `Operator:` line that was prefixed, misspelt or commented out.
_NAMES_OPERATOR = re.compile(
    r"\bop[a-z]*\W*[:=]|^\W*operator\b|\baten\W|[a-z]\w(\.|::)[a-z_][\w.]*\W*$", re.I
)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([, '_][0-9]{3}){1,3}")
_NUMBER = re.compile(r"[0-9][0-9.,' _]*")
# A line with none of these is a title, a rule or a web page's furniture. With one, it must be a whole case.
_DATA = re.compile(r"^cnt\b|^\W*aten(\.|::)\w|\(\s*\(.*\)\s*,\s*\{|\bT\(\[", re.IGNORECASE)
_OPEN_CELL = re.compile(r'(?:^|[,;\t]) *"(?:[^"]|"")*+$')
_LOOKALIKES = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u202f\u2212", "''\"\"  -", "\ufeff\u200b")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LENGTH))


def read_cases(paths: Sequence[Path]) -> list[Case]:
    """A folder stands for the files in it that hold cases."""
    files: dict[Path, Path] = {}
    for path in paths:
        inside = (
            file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and file.is_file()
        )
        for file in inside if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    texts = {str(file): read_text(file) for file in files.values()}
    cases = parse_cases(texts, optional=set(texts) - set(map(str, paths)))
    if not cases:
        raise InputError(f"{', '.join(map(str, paths))}: no file here holds operator cases")
    return cases


def parse_cases(texts: Mapping[str, str], optional: set[str] | None = None) -> list[Case]:
    """The distinct cases in these texts, which are given by their files' names."""
    stems = {name: Path(name).stem.removesuffix("_training") for name in texts}
    shared = Counter(stems.values())
    reader, cases = _Reader(), []
    for name, text in texts.items():
        model = stems[name] if shared[stems[name]] == 1 else str(Path(name).with_suffix(""))
        found = list(reader.read(name, model, text))
        if not found and name not in (optional or ()):
            raise InputError(
                f"{name}: found no cases; expected `Operator:` and `cnt:` lines, "
                "or rows of operator, model and args"
            )
        cases += found
    return merge(cases)


def _column(title: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", title.lower()))


class _Reader:
    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        self._distinct: set[tuple[str, str]] = set()
        self._model = ""
        self._operator: str | None = None
        self._doubt: str | None = None
        self._header: list[str | None] = []

    def read(self, name: str, model: str, text: str) -> Iterator[Case]:
        self._model, self._operator, self._doubt, self._header = model, None, None, []
        if not text.isascii():
            text = text.translate(_LOOKALIKES)
        place = name
        try:
            if (entries := _json_entries(text)) is not None:
                for number, entry in enumerate(entries, 1):
                    place = f"{name}: case {number}"
                    yield self._from_mapping(entry)
                return
            lines = enumerate(text.split("\n"), 1)
            for number, line in lines:
                place = f"{name}:{number}"
                if case := self._line(_whole_row(line.strip(), lines)):
                    yield case
        except InputError as error:
            raise InputError(f"{place}: {error.message}") from None

    def _line(self, line: str) -> Case | None:
        if len(line) > MAX_LENGTH:
            raise InputError(f"the line is longer than the limit of {MAX_LENGTH:,} characters")
        if match := _COUNT_LINE.fullmatch(line):
            if self._doubt:
                raise InputError(
                    f"which operator is this a case of? Write the line above it, {self._doubt[:80]!r}, "
                    "like `Operator: aten.add.Tensor`, or remove it"
                )
            if self._operator is None:
                raise InputError("a `cnt:` line needs an `Operator:` line above it")
            return self._case(self._operator, match[2], {self._model: match[1]})
        if match := _OPERATOR_LINE.fullmatch(line):
            self._operator, self._doubt = _operator(match[1]), None
            return None
        if line.startswith("{"):
            return self._from_mapping(_json(line))
        case = self._row(line) if line and not line.startswith("#") else None
        is_disabled_case = _COUNT_LINE.fullmatch(line.lstrip("# "))
        if case is None and not is_disabled_case and _NAMES_OPERATOR.search(line[:500]):
            self._doubt = line
        return case

    def _row(self, line: str) -> Case | None:
        for separator in "|\t;,":
            if separator not in line:
                continue
            try:
                cells = [
                    cell.strip(" \t`")
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                ]
            except csv.Error as error:
                raise InputError(f"not a valid row: {error}") from None
            if {"operator", "args"} <= set(columns := list(map(_column, cells))):
                self._header = columns
                return None
            if row := self._cells_by_column(cells):
                return self._from_mapping(row)
        if _DATA.search(line[:2000]):
            raise InputError("expected `cnt: N, ARGS`, or a row of operator, model and args (quoted, in CSV)")
        return None

    def _cells_by_column(self, cells: list[str]) -> dict[str, str] | None:
        """The header says which cell is which. Where there is none that fits, the cells' contents do."""
        if "count" in self._header:
            cells = _rejoined(cells, self._header.index("count"), len(self._header))
        row = {column: cell for column, cell in zip(self._header, cells, strict=False) if column}
        fits = len(cells) == len(self._header) or _is_call(row.get("args", ""))
        if fits and operator_name(row.get("operator", "")):
            if "count" in row and any(cell.isdigit() for cell in cells[len(self._header) :]):
                raise InputError("this row has more cells than the header; quote a cell that holds a comma")
            return row
        first = next((index for index, cell in enumerate(cells) if operator_name(cell)), len(cells))
        rest = [cell for cell in cells[first + 1 :] if cell]
        calls, counts = list(filter(_is_call, rest)), list(filter(_NUMBER.fullmatch, rest))
        others = [cell for cell in rest if cell not in calls and cell not in counts]
        if len(calls) != 1 or len(counts) > 1 or len(others) > 1:
            return None
        if {"count", "model"} & set(self._header[:first]):
            raise InputError("this row's cells are not in the order of the header")
        return {
            "operator": cells[first],
            "args": calls[0],
            "model": "".join(others),
            "count": (counts or ["1"])[0],
        }

    def _from_mapping(self, entry: Any) -> Case:
        row = {_column(key): value for key, value in entry.items()} if isinstance(entry, dict) else {}
        if not (isinstance(row.get("operator"), str) and isinstance(row.get("args"), str)):
            raise InputError("expected an object whose `operator` and `args` are text")
        models = entry.get("models")
        if not (isinstance(models, dict) and models):
            models = {str(row.get("model") or self._model).strip(): row.get("count", "")}
        return self._case(_operator(row["operator"]), row["args"].translate(_LOOKALIKES), models)

    def _case(self, operator: str, args: str, models: Mapping[str, Any]) -> Case:
        if args not in self._written:
            self._written[args] = format_arguments(parse_arguments(args))
        self._distinct.add((operator, self._written[args]))
        if len(self._distinct) > MAX_CASES:
            raise InputError(f"more than the limit of {MAX_CASES:,} distinct cases")
        return Case(
            operator, self._written[args], {_model(model): _count(count) for model, count in models.items()}
        )


def _whole_row(line: str, following: Iterator[tuple[int, str]]) -> str:
    """A spreadsheet quotes a cell that has a line break, and the row then goes on in the lines below."""
    is_open = line.count('"') % 2 and not line.startswith(("{", "#"))
    if not (is_open and _DATA.search(line[:2000]) and _OPEN_CELL.search(line)):
        return line
    parts = [line]
    for _, part in following:
        parts.append(part.strip())
        if part.count('"') % 2:
            return " ".join(parts)
    raise InputError("a quote opens here and never closes")


def _rejoined(cells: list[str], count: int, width: int) -> list[str]:
    """An unquoted 1,200 is two cells, which makes its row longer than the header."""
    for end in range(min(count + 1 + len(cells) - width, count + 4), count + 1, -1):
        if _GROUPED.fullmatch(whole := ",".join(cells[count:end])):
            return [*cells[:count], whole, *cells[end:]]
    return cells


def _is_call(cell: str) -> bool:
    return cell.startswith("(") and "}" in cell[-10:]


def _operator(text: str) -> str:
    if name := operator_name(text.strip()):
        return name
    raise InputError(f"{text[:60]!r} is not an operator's name, such as aten.add.Tensor")


def _model(name: str) -> str:
    return name[-_LONGEST_NAME:].encode(errors="replace").decode()


def _count(value: Any) -> int:
    text = str(value).strip() or "1"
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    # 1.200 may mean 1,200, so a fraction is read only as a spreadsheet writes a whole number.
    if re.fullmatch(r"[0-9]{1,12}([.,]00?)?|[0-9]([.,][0-9]{1,15})?[eE]\+?0?[0-9]", text):
        return round(float(text.replace(",", ".")))
    raise InputError(f"a count is a whole number, such as 1200 or 1,200, not {text[:30]!r}")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None


def _json_entries(text: str) -> list[Any] | None:
    """The cases of a file that is one JSON document; None for any other file."""
    start = text.lstrip()
    if not re.match(r"\{|\[\s*\{", start):
        return None
    try:
        document = _json(start)
    except InputError:
        if start[0] == "{" and start.partition("\n")[0].rstrip().endswith("}"):
            return None  # JSON Lines
        raise
    if isinstance(document, list):
        return document
    try:
        if "methods" in document:
            calls = (call for method in document["methods"] for call in method["operators"])
            return [call | {"model": document["name"]} for call in calls]
        return list(document.get("cases", [document]))
    except (KeyError, TypeError):
        raise InputError("expected a build's manifest, a run, or a list of cases") from None
