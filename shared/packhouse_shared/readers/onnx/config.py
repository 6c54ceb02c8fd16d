"""`required_operators.config`, which ONNX Runtime's build takes as `--include_ops_by_config`."""

import json
import re
from collections import defaultdict

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, NOTICE
from packhouse_shared.readers.graphs import EVERY_TYPE, Kernels
from packhouse_shared.readers.onnx.types import DEFAULT_DOMAIN, TYPED_PLACES, operator_name, typed

_LINE = re.compile(r"([\w.]+) *;([\d, ]+);(.*)", re.ASCII)
_ENTRY = re.compile(r"\s*(\w+)\s*", re.ASCII)


def list_files(kernels: Kernels) -> dict[str, str]:
    lines: dict[tuple[str, int], list[str]] = defaultdict(list)
    for operator, needed in sorted(kernels.items()):
        domain, _, name = operator.rpartition("::")
        for version in filter(str.isdigit, needed):
            lines[domain or DEFAULT_DOMAIN, int(version)].append(name + _types(needed))
    rows = [f"{domain};{version};{','.join(names)}" for (domain, version), names in sorted(lines.items())]
    return {str(FORMATS["onnx"].operator_list): "\n".join([f"# {NOTICE}", *rows, ""])}


def _types(needed: frozenset[str]) -> str:
    """The build keeps one entry for an operator, so each of its versions gets the types of all."""
    sides: dict[str, dict[str, list[str]]] = {}
    for side, place, in_cpp in sorted(each.split() for each in needed if each.count(" ") == 2):
        sides.setdefault(f"{side}s", {}).setdefault(place, []).append(in_cpp)
    return json.dumps(sides) if sides and EVERY_TYPE not in needed else ""


def parse_list(text: str, name: str) -> Kernels | None:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and line[0] != "#"]
    if not (lines and (_LINE.fullmatch(lines[0][1]) or re.match("!(globally|no_ops)_", lines[0][1]))):
        return None
    versions: dict[str, set[str]] = defaultdict(set)
    types: dict[str, set[str]] = {}
    allowed: list[str] = []
    for number, line in lines:
        if line.startswith("!globally_allowed_types;"):
            allowed = re.findall(r"[\w:]+", line.partition(";")[2])
        elif line == "!no_ops_specified_means_all_ops_are_required":
            if len(lines) == 1:
                raise InputError(f"{name}: this selects every operator; give `all` in its place")
        elif found := _LINE.fullmatch(line):
            for kind, own in _entries(found[3], f"{name}:{number}"):
                operator = operator_name(found[1], kind)
                versions[operator] |= {str(int(each)) for each in re.findall(r"\d{1,9}", found[2])}
                # As in the build, an operator's last types replace its earlier ones.
                types |= {operator: own} if own else {}
        else:
            raise InputError(f"{name}:{number}: write a line like ai.onnx;13;Add,Cast")

    def unless_listed(operator: str) -> set[str]:
        places = TYPED_PLACES.get(operator, ())
        return {typed(*place, each) for place in places for each in allowed} or (
            {EVERY_TYPE} if places else set()
        )

    return {each: frozenset(versions[each] | (types.get(each) or unless_listed(each))) for each in versions}


def _entries(text: str, place: str) -> list[tuple[str, set[str]]]:
    entries, at = [], 0
    while text[at:].strip():
        found = _ENTRY.match(text, at)
        if not found:
            raise InputError(f"{place}: {text[at : at + 40]!r} is not an operator")
        at, types = found.end(), set()
        if text.startswith("{", at):
            try:
                sides, at = json.JSONDecoder().raw_decode(text, at)
                types = {
                    typed(side, number, each)
                    for side in ("inputs", "outputs")
                    for number, names in sides.get(side, {}).items()
                    for each in names
                }
            except (ValueError, AttributeError, TypeError, RecursionError):
                raise InputError(
                    f"{place}: the types of {found[1]} are not as ONNX Runtime writes them"
                ) from None
        if text[at : at + 1] not in ("", ","):
            raise InputError(f"{place}: a comma is missing after {found[1]}")
        entries.append((found[1], types))
        at += 1
    return entries
