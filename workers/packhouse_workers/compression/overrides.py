"""Matches a target's `overrides` to layers."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError


def _matches(pattern: str, name: str) -> bool:
    """A pattern names a layer, its weight, or a module that holds it."""
    return pattern == name or any(fnmatchcase(f"{name}.weight", each) for each in (pattern, f"{pattern}.*"))


def check_overrides(overrides: Mapping[str, str], names: Iterable[str]) -> None:
    names = list(dict.fromkeys(names))
    for pattern in overrides:
        if not any(_matches(pattern, name) for name in names):
            hint = suggestion(pattern, names) if names else "the model has none"
            raise InputError(f"overrides: no layer large enough to compress matches {pattern!r}; {hint}")


def overridden(overrides: Mapping[str, str], names: Iterable[str]) -> dict[str, Scheme]:
    """The most exact pattern wins, not the first, as JSON keeps no order."""
    ranked = sorted(overrides, key=lambda pattern: (-len(pattern.replace("*", "")), pattern))
    found = {
        name: next((each for each in [name, *ranked] if each in overrides and _matches(each, name)), None)
        for name in names
    }
    return {name: parse_scheme(overrides[pattern]) for name, pattern in found.items() if pattern is not None}
