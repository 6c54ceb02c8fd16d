"""The child process that loads one package in its real runtime, and times it."""

import os
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.bench.builds import PackageWork
from packhouse_shared.bench.results import DeviceCheck, OperatorTime, PackageResult
from packhouse_shared.config.samples import match_arrays
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import Dimension, Method, Port, Range
from packhouse_shared.manifest import Verification
from packhouse_workers.bench import coreml_device
from packhouse_workers.bench.devices import WallClock, describe
from packhouse_workers.bench.sampler import Effort, Sampler
from packhouse_workers.capture.folder import CaptureFolder
from packhouse_workers.capture.saved import read_sample
from packhouse_workers.formats.package import find_method, load_runtime, to_feature
from packhouse_workers.formats.protocol import Runtime
from packhouse_workers.tensors import Tensors, cast_losslessly, dtype_name, read_arrays, torch_dtype
from packhouse_workers.verify.gates import Measured, apply_gates
from packhouse_workers.verify.measure import measure

_EFFORT = Effort(warm_up_seconds=0.05, enough_samples=20, fewest_samples=5, most_seconds=2.0)
_PRECISION = 0.02
_WARM_LOADS = 3
_PROFILED_CALLS = 5
_LARGEST_OPEN_SIZE = 512


def time_here(
    work: dict[str, Any], path: str, reference: str | None, inputs: str | None
) -> list[dict[str, Any]]:
    wanted, file = PackageWork.model_validate(work), Path(path)
    folder = CaptureFolder(Path(reference)) if reference else None
    units = wanted.compute_units
    load = coreml_device.loader(file, units) if units else partial(load_runtime, file, wanted.format)
    _forget_pages(file)
    resident = _memory("VmRSS")
    cold_ms, runtime = _timed(load)
    if runtime.level == "emulated":
        raise RefusedError(
            "only an emulator can run it here, and an emulator's time says nothing of a device's"
        )
    results = []
    for method in runtime.interface.methods:
        features = _features(method, _inputs(method, folder, inputs))
        results.append(_time_method(wanted, runtime, method, features))
    peak = max(0, _memory("VmHWM") - resident)
    warm_ms = statistics.median(_timed(load)[0] for _ in range(_WARM_LOADS))
    check = _check(wanted, runtime, folder) if folder else None
    for result, method in zip(results, runtime.interface.methods, strict=True):
        if isinstance(runtime, coreml_device.DeviceRuntime):
            result.operators = runtime.placements(method)
        elif wanted.format == "lite":
            result.operators = _profile(runtime, method, _features(method, _inputs(method, folder, inputs)))
        result.cold_load_ms, result.warm_load_ms = cold_ms, warm_ms
        result.peak_memory_bytes, result.verification = peak, check
        result.device = describe(torch.device("cpu"))
    return [asdict(result) for result in results]


def _timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = action()
    return round((time.perf_counter() - start) * 1e3, 3), value


def _forget_pages(path: Path) -> None:
    """Makes the first load read the disk, where the system lets a process ask for that."""
    if sys.platform == "linux" and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _memory(counter: str) -> int:
    if sys.platform == "linux":
        return 1024 * int(re.findall(rf"{counter}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _size(dimension: Dimension) -> int:
    if isinstance(dimension, Range):
        return max(dimension.min, min(dimension.max, _LARGEST_OPEN_SIZE))
    return max(dimension) if isinstance(dimension, list) else 1 if dimension is None else dimension


def _made_up(port: Port) -> torch.Tensor:
    shape, dtype = list(map(_size, port.shape)), torch_dtype(port.dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    # The one integer that is in range for every table.
    return torch.full(shape, dtype == torch.bool, dtype=dtype)


def _inputs(method: Method, folder: CaptureFolder | None, file: str | None) -> Tensors:
    if file:
        arrays = read_arrays(Path(file))
        names = match_arrays(list(arrays), [port.name for port in method.inputs])
        return {name: arrays[array] for name, array in names.items()}
    if folder:
        return read_sample(folder, method, 0, folder.read_index().samples[method.name][0]).inputs
    return {port.name: _made_up(port) for port in method.inputs}


def _features(method: Method, inputs: Tensors) -> Tensors:
    features = {}
    for port in method.inputs:
        if port.feature:
            if port.name not in inputs:
                raise InputError(f"the input {port.name!r} is missing")
            typed = cast_losslessly(port.name, inputs[port.name], torch_dtype(port.dtype))
            features[port.feature.name] = to_feature(port, typed)
    return features


def _time_method(work: PackageWork, runtime: Runtime, method: Method, features: Tensors) -> PackageResult:
    def call() -> None:
        runtime.run(method, features)

    sampler = Sampler(WallClock(), _PRECISION, _EFFORT)
    with torch.no_grad():
        first_ms, _ = _timed(call)
        try:
            latency = sampler.measure(call, None, first_ms / 1e3)
        except RefusedError:
            if not method.state:
                raise
            # State that grows with each call has filled up.
            latency = sampler.measure(call, runtime.reset, first_ms / 1e3)
    inputs = ", ".join(
        f"{name}: {dtype_name(each.dtype)}{list(each.shape)}" for name, each in features.items()
    )
    return replace(
        work.unmeasured("ok", None),
        **vars(latency),
        method=method.name,
        first_call_ms=first_ms,
        inputs=inputs,
    )


def _profile(runtime: Runtime, method: Method, features: Tensors) -> list[OperatorTime]:
    """Each operator that the interpreter calls, with whatever it calls in turn, for one run of the method."""
    with torch.no_grad(), torch.autograd.profiler.profile() as profile:
        for _ in range(_PROFILED_CALLS):
            runtime.run(method, features)
    found: dict[str, list[float]] = {}
    for event in profile.function_events:
        if "::" in event.name and not (event.cpu_parent and "::" in event.cpu_parent.name):
            found.setdefault(event.name, []).append(event.cpu_time_total)
    whole = sum(map(sum, found.values())) or 1
    return [
        OperatorTime(
            name, round(len(times) / _PROFILED_CALLS), sum(times) / _PROFILED_CALLS, sum(times) / whole
        )
        for name, times in sorted(found.items(), key=lambda item: -sum(item[1]))
    ]


def _check(work: PackageWork, runtime: Runtime, folder: CaptureFolder) -> DeviceCheck:
    """By the same samples and gates as the build's own verification."""
    index = folder.read_index()
    found = Verification(passed=False, psnr_db=None, level="device", inputs="generated", samples=0)
    runtime.reset()
    for source in index.methods:
        numbered = enumerate(index.samples[source.name])
        used = [(number, info) for number, info in numbered if not (work.calibrated and info.calibration)]
        samples = (read_sample(folder, source, number, info) for number, info in used)
        measurement = measure(runtime, find_method(runtime, source.name), samples)
        found.samples += len(used)
        found.outputs += measurement.outputs
        found.inputs = "real" if any(info.real for _, info in used) else found.inputs
        if source is index.methods[0]:
            found.top1_agreement = measurement.top1_agreement()
    gates = apply_gates(Measured(verification=found), 0, work.gates, index.is_classifier)
    problems = [gate.message for gate in gates if not gate.passed]
    worst = min((output.psnr_db for output in found.outputs if output.psnr_db is not None), default=None)
    return DeviceCheck(not problems, worst, found.samples, problems)
