"""The bodies of /v1/benchmarks and /v1/runners, as the server, clients and runners read them."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from packhouse_shared.bench.builds import PackageWork
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Device, Measurement, Method, PackageResult, Peak
from packhouse_shared.bench.schedule import MAX_BATCH, Limits
from packhouse_shared.config.benchmarks import BenchmarkConfig, TimedDevice
from packhouse_shared.config.schema import Name
from packhouse_shared.rest import MAX_FILES, Sha256, Status

Word = Annotated[str, Field(max_length=100)]
FileName = Annotated[str, Field(min_length=1, max_length=255)]


class BenchmarkRequest(BaseModel, extra="forbid"):
    """Give operator logs, as text or as uploaded blobs, or else a build that has ended."""

    logs: dict[FileName, str] = Field(
        default={},
        max_length=MAX_FILES,
        description="The text of each log or table, by a file name that also names its model.",
        examples=[{"tiny.txt": "Operator: aten.relu.default\ncnt: 2, ((T([64, 64], f32),), {})"}],
    )
    files: dict[FileName, Sha256] = Field(default={}, max_length=MAX_FILES, description="The same, as blobs.")
    build_id: str | None = Field(default=None, min_length=1, max_length=64)
    options: BenchmarkConfig = Field(
        default_factory=BenchmarkConfig, description="As in a config's `benchmarks`."
    )

    @model_validator(mode="before")
    @classmethod
    def _logs_hold_operators(cls, data: Any) -> Any:
        if (
            isinstance(data, dict)
            and not data.get("build_id")
            and isinstance(options := data.get("options", {}), dict)
        ):
            return data | {"options": {"of": "operators"} | options}
        return data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.logs or self.files) == bool(self.build_id):
            raise ValueError("give either `logs` or `files`, or else a `build_id`")
        if not self.build_id and self.options.of != "operators":
            raise ValueError("only a build has packages; give its `build_id`")
        return self


class Benchmark(BaseModel):
    id: str
    name: str
    build_id: str | None
    options: BenchmarkConfig
    status: Status = Field(description="`failed` if any case or package did; the others still have results.")
    waiting: str | None = Field(description="Set while it has work that no attached runner can do.")
    total: int
    done: int
    created_at: datetime
    finished_at: datetime | None


class Offer(BaseModel):
    device: Device
    peak: Peak


class Introduction(BaseModel, extra="forbid"):
    name: Name
    devices: list[Offer] = Field(max_length=3)
    runtimes: list[Word] = Field(
        default=[], max_length=20, description="The kinds of package that it can run."
    )
    versions: dict[Word, Word] = Field(default={}, max_length=50)

    @property
    def abilities(self) -> list[str]:
        return [*(offer.device.kind for offer in self.devices), *self.runtimes]


class Runner(Introduction):
    id: str
    online: bool
    attached_at: datetime
    seen_at: datetime
    heartbeat_seconds: float


class Lease(BaseModel):
    """Items go by their number in the benchmark. A lease holds either cases or one package."""

    benchmark_id: str
    device: TimedDevice
    method: Method
    limits: Limits
    cases: dict[int, Case] = {}
    packages: dict[int, PackageWork] = {}


class Assignment(BaseModel):
    lease: Lease | None


class Outcome(BaseModel, extra="forbid"):
    number: int = Field(ge=0, lt=2**31)
    measurement: Measurement | None = None
    packages: list[PackageResult] = Field(default=[], max_length=100)


class Report(BaseModel, extra="forbid"):
    benchmark_id: Word
    outcomes: list[Outcome] = Field(max_length=MAX_BATCH)


class Receipt(BaseModel):
    accepted: list[int]
    # What the runner still holds of this benchmark. The rest was cancelled, or has moved on.
    held: list[int]
