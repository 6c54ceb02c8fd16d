"""Times packages, each in new child processes, so that its first load is cold and its memory is its own."""

import sys
import tempfile
import threading
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from packhouse_shared.bench.builds import PackageWork, for_each_unit, runtime_needed
from packhouse_shared.bench.results import ComputeUnits, PackageResult
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import hash_path
from packhouse_shared.readers.pte import describe_pte
from packhouse_shared.readers.sniffing import package_format
from packhouse_workers.formats import runtime_module
from packhouse_workers.sandbox import Children, Errand

_CHILD = "packhouse_workers.bench.package_timing"
_TOOLS = ("packhouse", "torch", *(row.tools[0] for row in FORMATS.values()))


def installed_versions() -> dict[str, str]:
    found = {}
    for tool in _TOOLS:
        with suppress(PackageNotFoundError):
            found[tool] = version(tool)
    return found


def available_runtimes() -> list[str]:
    """Only real runtimes: Core ML's emulator is not one."""
    tools, on_mac = installed_versions(), sys.platform == "darwin"
    present = {name: row.tools[0] in tools and (on_mac or not row.needs_mac) for name, row in FORMATS.items()}
    present["executorch-coreml"] = present["executorch"] and on_mac
    return [runtime for runtime, found in present.items() if found]


def work_for_file(path: Path, units: list[ComputeUnits]) -> list[PackageWork]:
    name = package_format(path).name
    backends = list(describe_pte(path).backends) if name == "executorch" else []
    work = PackageWork(
        path=str(path), format=name, sha256=hash_path(path), runtime=runtime_needed(name, backends)
    )
    return for_each_unit(work, units) if work.runtime in available_runtimes() else [work]


def time_package(
    children: Children,
    work: PackageWork,
    path: Path,
    reference: Path | None = None,
    inputs: Path | None = None,
) -> list[PackageResult]:
    """A result for each method. With a capture's folder as `reference`, the outputs are checked as well."""
    if work.runtime not in available_runtimes():
        needed = "a Mac; an emulator's time is not a device's" if "coreml" in work.runtime else work.runtime
        return [work.unmeasured("skipped", f"it needs {needed}")]

    def in_child(function: str, **paths: Path | None) -> Any:
        arguments = {name: each and str(each.absolute()) for name, each in paths.items()}
        with tempfile.TemporaryDirectory(prefix="packhouse-") as scratch:
            errand = Errand(
                f"{_CHILD}:{function}",
                {"work": work.model_dump(mode="json"), **arguments},
                write=Path(scratch),
                read=list(filter(None, paths.values())),
                preload=[_CHILD, runtime_module(work.format)],
            )
            return children.run(
                errand, on_progress=lambda _: None, on_log=lambda _: None, cancel=threading.Event()
            )

    try:
        calls = in_child("time_calls", path=path, reference=reference, inputs=inputs)
        is_timed = any(each["status"] == "ok" for each in calls)
        cold, warm = in_child("time_loads", path=path) if is_timed else (None, None)
        loads = {"cold_load_ms": cold, "warm_load_ms": warm}
        results = TypeAdapter(list[PackageResult]).validate_python([each | loads for each in calls])
    except (RefusedError, InputError, ValidationError) as error:
        return [work.unmeasured("failed", str(error)[:2000])]
    return results or [work.unmeasured("failed", "it has no method to run")]
