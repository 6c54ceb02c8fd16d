"""Operator names: which are well formed, which exist, and which every runtime has."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from packhouse_shared.errors import InputError

# Names end up in C++, CMake and Starlark, so each kind is held to what is safe there.
OPERATOR = re.compile(r"\w{1,100}::\w{1,200}(?:\.\w{1,200})?", re.ASCII)
IDENTIFIER = re.compile(r"\w{1,200}", re.ASCII)
KERNEL_KEY = re.compile(r"default|v1(?:/\d{1,2};[\d,]*(?:\|\d{1,2};[\d,]*)*)?", re.ASCII)
KERNEL_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,200}", re.ASCII)
KERNEL_VARIANT = re.compile(r"\d{1,9}|every type|(?:in|out)put \d [\w:]{1,40}", re.ASCII)
KERNEL_TAG = re.compile(r"[ -~]{1,200}")


def check_names(names: Iterable[str], pattern: re.Pattern[str], what: str) -> None:
    for name in names:
        if not pattern.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not {what}")


def table_rows(name: str) -> Iterator[list[str]]:
    lines = (Path(__file__).with_name("data") / name).read_text().splitlines()
    return (line.split() for line in lines if not line.startswith("#"))


def qualified(name: str) -> str:
    return name if "::" in name else f"aten::{name}"


@cache
def base_operators() -> frozenset[str]:
    """What PyTorch Mobile itself calls, whatever the model."""
    return frozenset(qualified(name) for row in table_rows("base.txt") for name in row)


def _with_overloads(table: str) -> frozenset[str]:
    """A row has names, then the overloads of each; `.` is the overload without a name."""
    names = set()
    for row in table_rows(table):
        overloads = [word.rstrip(".") for word in row if word.startswith(".")] or [""]
        names |= {qualified(word) + overload for word in row if word[0] != "." for overload in overloads}
    return frozenset(names)


@cache
def prim_operators() -> frozenset[str]:
    """What PyTorch Mobile's interpreter implements itself."""
    return _with_overloads("prim.txt")


def is_always_there(operator: str, runtime: str) -> bool:
    if runtime == "executorch":
        symbolic = ("aten::sym_size.int", "aten::sym_numel", "aten::_local_scalar_dense")
        return operator.startswith("executorch_prim::") or operator in symbolic
    return operator in prim_operators()


@cache
def declared_operators() -> frozenset[str]:
    """Each overload that PyTorch or ExecuTorch declares, and each family's bare name."""
    names = _with_overloads("declared.txt") | prim_operators() | base_operators()
    return names | {name.partition(".")[0] for name in names}


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Compares what follows the namespace, which would make all names look alike."""
    by_tail: dict[str, str] = {}
    for each in sorted(known, key=lambda each: (not each.startswith("aten::"), each)):
        by_tail.setdefault(each.rpartition("::")[2].lower(), each)
    return [by_tail[tail] for tail in difflib.get_close_matches(name.rpartition("::")[2].lower(), by_tail)]
