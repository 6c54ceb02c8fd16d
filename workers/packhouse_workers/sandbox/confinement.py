"""Confines the calling process, for good."""

import importlib.util
import os
import platform
import site
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packhouse_shared.errors import MachineError
from packhouse_workers.sandbox import landlock, linux, seccomp

_PACKAGES = ("packhouse", "packhouse_workers", "packhouse_shared")
# fmt: off
_SYSTEM = (
    "/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo",
    "/etc/ld.so.cache", "/etc/localtime", "/dev/random", "/dev/urandom", "/dev/zero",
    "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat",
    "/sys/devices/system/cpu", "/sys/devices/system/node",
)
# fmt: on
_CAPABILITY_VERSION_3 = 0x20080522


def _installation() -> list[Path]:
    """Never a whole prefix or an entry of sys.path: either may hold a checkout, or the service's data."""
    prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    paths = [Path(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    paths += map(Path, site.getsitepackages())
    if site.ENABLE_USER_SITE:
        paths.append(Path(site.getusersitepackages()))
    for spec in filter(None, map(importlib.util.find_spec, _PACKAGES)):
        paths += map(Path, spec.submodule_search_locations or ())
    return paths


def _drop_capabilities() -> None:
    with suppress(OSError):  # ends past the last capability, or at once in a process that has none
        for capability in range(64):
            linux.prctl(linux.PR_CAPBSET_DROP, capability)
    linux.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def enter(write: Path, read: Sequence[Path]) -> int:
    """Returns the filter's listener, which must leave this process before any untrusted code runs."""
    if sys.platform != "linux" or platform.machine() not in seccomp.ARCHITECTURES:
        raise MachineError("the sandbox needs Linux on x86_64 or aarch64")
    try:
        version = landlock.version()
    except OSError as error:
        raise MachineError(f"Landlock is missing, switched off or blocked ({error.strerror})") from None
    if version < landlock.MIN_VERSION:
        raise MachineError(f"this kernel's Landlock is version {version}; Linux 6.2 or newer is needed")
    if len(os.listdir("/proc/self/task")) > 1:
        raise MachineError("a thread is already running, and would stay outside the sandbox")
    scoped = version >= landlock.SIGNALS_VERSION
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    readable = [*map(Path, _SYSTEM), *_installation(), *read]
    landlock.restrict(readable, [write, Path(os.devnull)], scope_signals=scoped)
    _drop_capabilities()
    return seccomp.restrict(guard_signals=not scoped)
