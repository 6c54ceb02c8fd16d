"""Versions of runtimes and systems, and what each can load."""

import re
from typing import NamedTuple

from packhouse_shared.errors import InputError

_RELEASE = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:[.+-][\w.+-]{1,60})?", re.ASCII | re.IGNORECASE)
_SYSTEM = re.compile(r"([a-z]*)(\d{1,3})(?:\.\d{1,3}){0,2}")
# What to add to a version to get the iOS release of the same year. From 26 on, all have the same number.
_YEARS_BEHIND_IOS = {"ios": 0, "ipados": 0, "tvos": 0, "macos": 3, "watchos": 7, "visionos": 16}


class LiteLimits(NamedTuple):
    bytecode_version: int
    operator_version: int


# The newest formats that each PyTorch Mobile release is known to load, from that release on.
_LITE_LIMITS = {
    (1, 13): LiteLimits(9, 10),
    (1, 12): LiteLimits(8, 10),
    (1, 11): LiteLimits(7, 9),
    (1, 10): LiteLimits(7, 6),
    (1, 9): LiteLimits(5, 6),
    (0, 0): LiteLimits(4, 5),
}


def release(version: str) -> tuple[int, int]:
    found = _RELEASE.fullmatch(version.strip())
    if not found:
        raise InputError(f"{version[:60]!r} is not a version; write it like 1.4 or 1.13.1")
    return int(found[1]), int(found[2])


def lite_limits(version: str) -> LiteLimits:
    return next(limits for first, limits in _LITE_LIMITS.items() if release(version) >= first)


def oldest_lite_release(bytecode_version: int, operator_version: int) -> str | None:
    """By file format alone: it may still lack an operator."""
    able = [
        first
        for first, limits in _LITE_LIMITS.items()
        if bytecode_version <= limits.bytecode_version and operator_version <= limits.operator_version
    ]
    return ".".join(map(str, min(able))) if able else None


def system_level(system: str) -> int:
    """Its iOS release, or its Android API level."""
    release = ios_release(system)
    return int(re.findall("[0-9]+", system)[0]) if release is None else release


def ios_release(system: str) -> int | None:
    """The iOS release with the same Core ML, or None for Android. A bare number is iOS."""
    found = _SYSTEM.fullmatch(re.sub(r"[\s_-]", "", system.lower()))
    if found and found[1] in ("android", "api", "androidapi"):
        return None
    if not found or (found[1] or "ios") not in _YEARS_BEHIND_IOS:
        raise InputError(f"{system[:60]!r} is not a system; write it like ios17, macos14 or android26")
    major = int(found[2])
    return major if major >= 26 else major + _YEARS_BEHIND_IOS[found[1] or "ios"]
