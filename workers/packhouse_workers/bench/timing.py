"""Builds, checks and times one case at a time, in this process."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch._ops import OpOverload

from packhouse_shared.bench.arguments import Arguments, parse_arguments, tensors_in
from packhouse_shared.bench.results import Measurement, Method
from packhouse_shared.bench.work import count_flops
from packhouse_workers.bench import devices
from packhouse_workers.bench.inputs import Call, distinct_bytes
from packhouse_workers.bench.operators import resolve
from packhouse_workers.bench.sampler import Effort, Sampler

_META = torch.device("meta")


class _TooLarge(Exception):
    pass


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if 10**9 <= count < 10**30 else f"{min(count, 10**36) / 1e6:.4g} MB"


def _first_line(error: Exception) -> str:
    return (
        str(error).strip().partition("\n")[0].partition(" This could be because")[0] or type(error).__name__
    )[:300]


class Timer:
    def __init__(self, device_name: str, method: Method, memory_bytes: int | None = None) -> None:
        self._device = devices.open_device(device_name)
        self._method = method
        self.description = devices.describe(self._device)
        self._memory = memory_bytes or self.description.memory_bytes
        self.clock = devices.make_clock(self._device, cold=method.cache == "cold")
        # Beside compiling, or emptying a processor's cache for each call, more samples cost little.
        costly = method.mode == "compile" or (method.cache == "cold" and self.clock.on_host)
        effort = Effort(warm_up_seconds=0.02, most_seconds=0.5) if costly else Effort()
        self.sampler = Sampler(self.clock, method.precision, effort)

    def run(self, name: str, args: str, timed: bool = True, patience: float = 0.0) -> Measurement:
        """Whatever the case does wrong is in the result. It waits `patience` seconds for a quiet core."""
        start, needed = time.perf_counter(), 0
        try:
            operator, arguments = resolve(name, parse_arguments(args))
            needed = sum(tensor.storage_bytes for tensor in tensors_in(arguments))
            self._require_room(needed, operator, arguments)
            result = self._run(self.build(operator, arguments), timed, patience)
            result.flops = count_flops(str(operator), arguments)
            result.runs_as = str(operator) if str(operator) != name else None
        except _TooLarge as error:
            result = Measurement(status="skipped", reason=str(error))
        except Exception as error:
            result = self._explain(error, needed)
        result.seconds = round(time.perf_counter() - start, 6)
        return result

    def load_shape_functions(self) -> None:
        """torch takes seconds to import them, which would count against the first case."""
        if self._device.type != "cuda":
            torch.empty(1, device=_META).floor()

    def build(self, operator: OpOverload, arguments: Arguments) -> Call:
        # The same case gets the same values, whatever ran before it.
        torch.default_generator.manual_seed(0)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(0)
        return Call(operator, arguments, self._device)

    def _require_room(self, needed: int, operator: OpOverload, arguments: Arguments) -> None:
        if self._device == _META:
            return
        # A GPU refuses what does not fit, but a host may grant it and then kill the process.
        if needed <= self._memory and self._device.type != "cuda":
            with suppress(Exception):  # Not every operator can work out its shapes without data.
                dry = Call(operator, arguments, _META)
                needed += dry.spare_bytes() + sum(map(distinct_bytes, dry.new_tensors(dry.bound()())))
        if needed > self._memory:
            raise _TooLarge(
                f"too large: its tensors take {_size(needed)}, and there is room for {_size(self._memory)}"
            )

    def _run(self, built: Call, timed: bool, patience: float) -> Measurement:
        restore = built.restorer() if timed else None
        call = built.bound(_compiled(built.operator) if self._method.mode == "compile" else None)
        if timed and self.sampler.probe:
            self.sampler.probe.find_quiet(patience)
        start = time.perf_counter()
        outputs = call()
        self.clock.wait()
        seconds = time.perf_counter() - start
        moved = built.moved_bytes(outputs)
        del outputs
        result = self.sampler.measure(call, restore, seconds) if timed else Measurement(status="ok")
        result.bytes = moved
        return result

    def _explain(self, error: Exception, needed: int) -> Measurement:
        message = _first_line(error)
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            reason = f"too large: its inputs take {_size(needed)}, and the device ran out of memory"
        elif isinstance(error, NotImplementedError) or "not implemented for" in message:
            reason = f"not supported on {self._device.type}: {message}"
        elif self._device == _META and "meta tensor" in message:
            reason = f"not supported on meta, as it needs real values: {message}"
        else:
            return Measurement(status="failed", reason=message)
        return Measurement(status="skipped", reason=reason)


def _compiled(operator: OpOverload) -> Callable[..., Any]:
    def call(*positional: Any, **named: Any) -> Any:
        return operator(*positional, **named)

    # Each case is a new graph for the same code, which would soon pass the limit on recompiling.
    torch.compiler.reset()
    return torch.compile(call, fullgraph=True, dynamic=False)
