"""What a benchmark gives: the JSON of `packhouse bench` and of the API."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from packhouse_shared.bench.arguments import parse_arguments, tensors_in
from packhouse_shared.bench.cases import Case

MAX_SAMPLES = 200

# `planned` is a case that has not been tried: under `--plan`, or while a runner has yet to get to it.
Status = Literal["ok", "skipped", "failed", "planned"]
DeviceKind = Literal["cpu", "cuda", "mps", "meta"]
Mode = Literal["eager", "compile"]
Cache = Literal["warm", "cold"]
ComputeUnits = Literal["cpu_only", "cpu_and_gpu", "cpu_and_ne", "all"]


def _require_sane(*numbers: float | None, least: float = 1e-9) -> None:
    for number in numbers:
        if number is not None and not least <= number < 1e30:
            raise ValueError("times and sizes are positive and finite")


@dataclass(frozen=True)
class Method:
    """How cases are timed. Results are reused only under the same method."""

    mode: Mode = "eager"
    cache: Cache = "warm"
    # Sampling stops once the median's 95% interval is within this share of it.
    precision: float = 0.02


@dataclass(frozen=True)
class Device:
    kind: DeviceKind
    name: str
    system: str
    threads: int
    versions: dict[str, str]
    # The most that one case's tensors may take.
    memory_bytes: int = field(default=0, compare=False)

    @property
    def key(self) -> str:
        """Equal for devices whose timings can stand in for each other's."""
        facts = [self.kind, self.name, self.system, self.threads, sorted(self.versions.items())]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]

    def key_under(self, method: Method) -> str:
        return f"{self.key} {method.mode} {method.cache} {method.precision:g}"

    def __str__(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads != 1)}" if self.kind == "cpu" else ""
        return f"{self.name} ({self.kind}{threads}, torch {self.versions.get('torch')})"


@dataclass
class Peak:
    """Measured on the device: a large copy, and a large matrix product in each type."""

    gb_per_s: float | None = None
    gflop_per_s: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_sane(self.gb_per_s, *self.gflop_per_s.values())


@dataclass(kw_only=True)
class Measurement:
    status: Status
    reason: str | None = None
    median_us: float | None = None
    # The median's 95% interval.
    low_us: float | None = None
    high_us: float | None = None
    spread: float | None = None
    noisy: bool = False
    samples_us: list[float] = field(default_factory=list)
    # How long a fixed piece of work took between the samples. It rises when the core is shared.
    probe_us: float | None = None
    bytes: int | None = None
    flops: int | None = None
    # What the operator is called in this torch, where that differs.
    runs_as: str | None = None
    # The whole time that the case took, with building its tensors.
    seconds: float | None = None
    reused: bool = False

    def __post_init__(self) -> None:
        _require_sane(self.median_us, self.low_us, self.high_us, self.probe_us, *self.samples_us)
        _require_sane(self.spread, self.bytes, self.flops, self.seconds, least=0)
        if len(self.samples_us) > MAX_SAMPLES:
            raise ValueError(f"a result has at most {MAX_SAMPLES} samples")

    @property
    def reusable(self) -> bool:
        return self.status == "ok" and self.median_us is not None and not self.noisy


@dataclass(kw_only=True)
class CaseResult(Measurement):
    operator: str
    args: str
    count: int
    models: dict[str, int] = field(default_factory=dict)
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    share_of_peak_bandwidth: float | None = None
    share_of_peak_flops: float | None = None
    runner: str | None = None

    @classmethod
    def of(cls, case: Case, measurement: Measurement, peak: Peak, runner: str | None = None) -> "CaseResult":
        named: dict[str, Any] = {
            "operator": case.operator,
            "args": case.args,
            "count": case.calls,
            "models": case.models,
        }
        result = cls(**named | vars(measurement), runner=runner)
        if result.median_us and result.bytes:
            result.gb_per_s = result.bytes / result.median_us / 1e3
            result.share_of_peak_bandwidth = result.gb_per_s / peak.gb_per_s if peak.gb_per_s else None
        if result.median_us and result.flops:
            result.gflop_per_s = result.flops / result.median_us / 1e3
            best = peak.gflop_per_s.get(compute_type(case))
            result.share_of_peak_flops = result.gflop_per_s / best if best else None
        return result


def compute_type(case: Case) -> str:
    return next((tensor.dtype for tensor in tensors_in(parse_arguments(case.args))), "")


@dataclass
class Total:
    """Times weighted by count. Where `timed_calls` is under `calls`, the true total is higher."""

    name: str
    total_us: float = 0.0
    calls: int = 0
    timed_calls: int = 0


@dataclass
class Totals:
    models: list[Total] = field(default_factory=list)
    operators: list[Total] = field(default_factory=list)

    @classmethod
    def of(cls, cases: Sequence[CaseResult]) -> "Totals":
        return cls(
            _add_up((model, count, case) for case in cases for model, count in case.models.items()),
            _add_up((case.operator, case.count, case) for case in cases),
        )


def _add_up(uses: Iterable[tuple[str, int, CaseResult]]) -> list[Total]:
    totals: dict[str, Total] = {}
    for name, count, case in uses:
        total = totals.get(name) or totals.setdefault(name, Total(name))
        total.calls += count
        if case.median_us is not None:
            total.timed_calls += count
            total.total_us += count * case.median_us
    return sorted(totals.values(), key=lambda total: (-total.total_us, total.name))


@dataclass
class OperatorTime:
    """One operator of a package. Core ML gives a placement and its own estimate of the share, but no time."""

    operator: str
    calls: int = 1
    total_us: float | None = None
    share: float | None = None
    placement: str | None = None
    output: str | None = None


@dataclass
class DeviceCheck:
    """A package's outputs on the machine that timed it, against the source model's and the build's gates."""

    passed: bool
    psnr_db: float | None
    samples: int
    problems: list[str] = field(default_factory=list)
    # `device` on a runner; `host` on the machine that made the build.
    level: Literal["host", "device"] = "host"


@dataclass(kw_only=True)
class PackageResult(Measurement):
    """One method of a package in its real runtime. The inherited figures are its latency."""

    package: str
    format: str
    sha256: str
    target: str | None = None
    method: str | None = None
    compute_units: ComputeUnits | None = None
    inputs: str | None = None
    cold_load_ms: float | None = None
    warm_load_ms: float | None = None
    peak_memory_bytes: int | None = None
    # Of a method that writes text, whose latency is that of one token.
    tokens_per_second: float | None = None
    prompt_tokens_per_second: float | None = None
    operators: list[OperatorTime] = field(default_factory=list)
    verification: DeviceCheck | None = None
    device: Device | None = None
    runner: str | None = None

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.target or self.package, self.method, self.compute_units)))

    @property
    def failed(self) -> bool:
        return self.status == "failed" or not (self.verification is None or self.verification.passed)


@dataclass(kw_only=True)
class Run:
    schema_version: Literal[1] = 1
    device: Device | None = None
    method: Method = field(default_factory=Method)
    peak: Peak = field(default_factory=Peak)
    cases: list[CaseResult] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)
    packages: list[PackageResult] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        cases: Sequence[Case],
        results: Mapping[int, Measurement],
        method: Method,
        device: Device | None = None,
        peak: Peak | None = None,
    ) -> "Run":
        """`results` goes by each case's index."""
        untried, peak = Measurement(status="planned"), peak or Peak()
        rows = [CaseResult.of(case, results.get(index, untried), peak) for index, case in enumerate(cases)]
        return cls(device=device, method=method, peak=peak, cases=rows, totals=Totals.of(rows))

    @property
    def failed(self) -> bool:
        return any(case.status == "failed" for case in self.cases) or any(
            each.failed for each in self.packages
        )

    def to_json(self) -> dict[str, Any]:
        # `asdict` copies every sample, which takes seconds on a large run.
        rest = asdict(replace(self, cases=[]))
        first = dict.fromkeys(("operator", "args", "count"))
        return rest | {"cases": [first | vars(case) for case in self.cases]}
