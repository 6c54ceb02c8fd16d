"""Each kind of device: what it is, how much fits on it, and its clock."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.bench.results import Device, DeviceKind
from packhouse_shared.errors import InputError, MachineError

# Larger than the last-level cache of most processors and of any GPU so far.
_FLUSH_BYTES = 256 * 2**20
# Above this, the cost of asking for the thread's own time no longer shows.
_THREAD_CLOCK_NS = 200_000

Action = Callable[[], Any]


def processor_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            return subprocess.check_output(
                ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True, timeout=10
            ).strip()
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1].strip()
    return platform.machine()


def _free_host_bytes() -> int:
    free = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable:\s*(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"^(\d+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"^(\d+)", 1),
    ):
        with suppress(OSError):
            free += [int(number) * unit for number in re.findall(pattern, Path(file).read_text())]
    return min(free)


class Clock:
    """The host's clock. It also serves MPS, where each call is waited for."""

    # Whether the host's core does the work, so that sharing the core shows in the times.
    on_host = True

    def __init__(self, device: torch.device, cold: bool = False) -> None:
        self.device = device
        self._flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=device) if cold else None
        # On one thread, the thread's own time leaves out whatever else ran on the core meanwhile.
        self.alone = device.type == "cpu" and torch.get_num_threads() == 1

    def wait(self) -> None:
        if self.device.type == "mps":
            torch.mps.synchronize()

    def time(self, call: Action, restore: Action | None, count: int) -> list[float]:
        """Microseconds for each of `count` calls."""
        times, now, queued = [], time.perf_counter_ns, self.device.type != "cpu"
        for _ in range(count):
            if restore:
                restore()
            if self._flush is not None:
                # Reading as well: a plain fill of this size goes around the cache.
                self._flush.add_(1)
            self.wait()
            own = time.thread_time_ns() if self.alone and count == 1 else 0
            start = now()
            call()
            if queued:
                self.wait()
            elapsed = now() - start
            if own and elapsed > _THREAD_CLOCK_NS:
                elapsed = min(elapsed, time.thread_time_ns() - own)
            times.append(max(elapsed, 1) / 1e3)
        return times


class WallClock(Clock):
    """For a runtime with threads or processors of its own."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.alone = False


class CudaClock(Clock):
    """Times between events on the device, so that the cost of launching is left out."""

    on_host = False
    # About 50 microseconds: the device is still busy with this when the host has queued the call.
    _HEAD_START_CYCLES = 100_000

    def wait(self) -> None:
        torch.cuda.synchronize(self.device)

    def time(self, call: Action, restore: Action | None, count: int) -> list[float]:
        pairs = [
            (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)
        ]
        for start, end in pairs:
            if restore:
                restore()
            if self._flush is None:
                torch.cuda._sleep(self._HEAD_START_CYCLES)
            else:
                self._flush.zero_()
            start.record()
            call()
            end.record()
        self.wait()
        return [max(start.elapsed_time(end) * 1e3, 1e-3) for start, end in pairs]


def available_devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def open_device(name: str) -> torch.device:
    device = torch.device("cuda:0" if name == "cuda" else name)
    if device.type != "meta" and str(device) not in available_devices():
        raise MachineError(f"this machine has no {name} device; it has {', '.join(available_devices())}")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def make_clock(device: torch.device, cold: bool) -> Clock:
    return (CudaClock if device.type == "cuda" else Clock)(device, cold)


def describe(device: torch.device) -> Device:
    kinds: dict[str, DeviceKind] = {"cpu": "cpu", "cuda": "cuda", "mps": "mps", "meta": "meta"}
    if device.type not in kinds:
        raise InputError(f"unknown device {device}")
    name, versions = processor_name(), {"torch": str(torch.__version__)}
    # Kernels need room of their own, and a host that runs out kills processes rather than refusing.
    memory = _free_host_bytes() // 2
    if device.type == "cuda":
        name, memory = torch.cuda.get_device_name(device), torch.cuda.mem_get_info(device)[0]
        versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
    elif device.type == "mps":
        memory = min(memory, torch.mps.recommended_max_memory())
    if sys.platform == "darwin":
        versions["macos"] = platform.mac_ver()[0]
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return Device(
        kinds[device.type], name, f"{platform.system()} {platform.machine()}", threads, versions, memory
    )
