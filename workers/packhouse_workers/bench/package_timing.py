"""The child process that loads one package in its real runtime, and times it."""

import os
import re
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.bench.builds import PackageWork
from packhouse_shared.bench.results import DeviceCheck, OperatorTime, PackageResult
from packhouse_shared.config.inputs import largest
from packhouse_shared.config.samples import match_arrays
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import Dimension, Method, Port, Range, admits
from packhouse_workers.bench import coreml_device
from packhouse_workers.bench.devices import WallClock, describe
from packhouse_workers.bench.sampler import Effort, Sampler
from packhouse_workers.formats import load_runtime, runtime_for
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.saved import read_sample
from packhouse_workers.ir.tensors import Tensors, cast_losslessly, dtype_name, read_arrays, torch_dtype
from packhouse_workers.stages.verify import Check
from packhouse_workers.tasks.parts.decoding import is_decoder, step_inputs
from packhouse_workers.verify.gates import Measured, apply_gates
from packhouse_workers.verify.runtime import Runtime, to_feature

_EFFORT = Effort(warm_up_seconds=0.05, enough_samples=20, fewest_samples=5, most_seconds=2.0)
_PRECISION = 0.02
_WARM_LOADS = 3
_PROFILED_CALLS = 5
_LARGEST_OPEN_SIZE = 512
_PROMPT_TOKENS = 64


def time_calls(
    work: dict[str, Any], path: str, reference: str | None, inputs: str | None
) -> list[dict[str, Any]]:
    wanted, file = PackageWork.model_validate(work), Path(path)
    folder = CaptureFolder(Path(reference)) if reference else None
    load: Callable[[], Runtime | None] = partial(load_runtime, file, wanted.format)
    if wanted.format == "coreml":
        load = coreml_device.loader(file, wanted.compute_units or "all")
    elif wanted.runtime == "executorch-coreml":
        from packhouse_workers.formats.executorch.run import load_native

        load = partial(load_native, file)
    resident = _memory("VmRSS")
    runtime = load()
    if runtime is None or runtime.level == "emulated":
        reason = "this machine can only emulate it, and an emulator's time is not a device's"
        return [asdict(wanted.unmeasured("skipped", reason))]
    calls = [
        (method, _features(method, _inputs(method, folder, inputs))) for method in runtime.interface.methods
    ]
    results = [
        (_time_writing if _writes(method) and not inputs else _time_method)(wanted, runtime, method, features)
        for method, features in calls
    ]
    peak = max(0, _memory("VmHWM") - resident)
    check = _check(wanted, runtime, folder) if folder else None
    for result, (method, features) in zip(results, calls, strict=True):
        if isinstance(runtime, coreml_device.DeviceRuntime):
            result.operators = runtime.placements(method)
        elif wanted.format == "lite":
            result.operators = _profile(runtime, method, features)
        result.peak_memory_bytes, result.verification = peak, check
        result.device = describe(torch.device("cpu"))
    return [asdict(result) for result in results]


def time_loads(work: dict[str, Any], path: str) -> tuple[float, float]:
    """Milliseconds for the first load in a process, and for later ones."""
    load = _bare_loader(PackageWork.model_validate(work), Path(path))
    _forget_pages(Path(path))
    return _timed(load), statistics.median(_timed(load) for _ in range(_WARM_LOADS))


def _bare_loader(work: PackageWork, file: Path) -> Callable[[], Any]:
    if work.format == "coreml":
        return coreml_device.loader(file, work.compute_units or "all")
    return partial(runtime_for(work.format).load_bare, file)


def _timed(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    # Held until the clock is read, so that unloading is not counted.
    _kept = action()
    return round((time.perf_counter() - start) * 1e3, 3)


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
    if _writes(method):
        return {port.name: _made_up(port) for port in method.inputs} | step_inputs(
            method, [0], _prompt(method)
        )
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
        first_ms = _timed(call)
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
        inputs=inputs,
    )


def _writes(method: Method) -> bool:
    return is_decoder(method) and admits(method.inputs[0].shape[1], 1)


def _prompt(method: Method) -> int:
    """Its length, which is also the position that decoding is timed at."""
    context = method.state[0].shape[2]
    return min(_PROMPT_TOKENS, largest(context) - 1)


def _time_writing(work: PackageWork, runtime: Runtime, method: Method, features: Tensors) -> PackageResult:
    tokens = method.inputs[0].shape[1]
    count = max(size for size in range(1, _prompt(method) + 1) if admits(tokens, size))
    prompt = None
    if count > 1:
        prompt = _time_method(work, runtime, method, _features(method, step_inputs(method, [0] * count, 0)))
    result = _time_method(work, runtime, method, features)
    result.tokens_per_second = result.median_us and round(1e6 / result.median_us, 1)
    if prompt and prompt.median_us:
        result.prompt_tokens_per_second = round(count * 1e6 / prompt.median_us, 1)
    return result


def _profile(runtime: Runtime, method: Method, features: Tensors) -> list[OperatorTime]:
    """Each operator that the interpreter calls, with whatever it calls in turn, for one run of the method."""
    runs: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in range(_PROFILED_CALLS)])
    for number in range(_PROFILED_CALLS):
        runtime.reset()
        with torch.no_grad(), torch.autograd.profiler.profile() as profile:
            runtime.run(method, features)
        for event in profile.function_events:
            if "::" in event.name and not (event.cpu_parent and "::" in event.cpu_parent.name):
                runs[event.name][number].append(event.cpu_time_total)
    times = {name: round(statistics.median(map(sum, each)), 3) for name, each in runs.items()}
    whole = sum(times.values()) or 1
    ranked = sorted(times.items(), key=lambda item: -item[1])
    return [OperatorTime(name, len(runs[name][0]), total, total / whole) for name, total in ranked]


def _check(work: PackageWork, runtime: Runtime, folder: CaptureFolder) -> DeviceCheck:
    """By the same samples and gates as the build's own verification."""
    check = Check(folder, work.calibrated, work.lossy)
    runtime.reset()
    check.run(runtime)
    found = check.measured.verification
    gates = apply_gates(Measured(verification=found), 0, work.gates, bool(check.index.labels))
    problems = [gate.message for gate in gates if not gate.passed]
    worst = min((output.psnr_db for output in found.outputs if output.psnr_db is not None), default=None)
    return DeviceCheck(not problems, worst, found.samples + found.other_samples, problems)
