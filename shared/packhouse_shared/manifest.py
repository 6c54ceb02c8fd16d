"""The manifest: what a build made, from what, and how each package was checked."""

from typing import Any, Literal

from pydantic import BaseModel

from packhouse_shared.details import Details
from packhouse_shared.errors import Cause, PackhouseError
from packhouse_shared.figures import FIGURES
from packhouse_shared.interface import Method
from packhouse_shared.task_file import TokenizerRecord

Level = Literal["emulated", "host", "device"]
# The gate that a package misses when its runtime can't load it, or crashes.
RUNS_GATE = "runs"
Processor = Literal["cpu", "gpu", "neural_engine"]


class SourceRecord(BaseModel):
    kind: Literal["huggingface", "export", "torchscript", "python", "mlpackage"]
    location: str
    sha256: str
    revision: str | None = None


class OperatorCalls(BaseModel):
    """Calls of one operator with the same arguments; `args` is written as in PyTorch's operator logs."""

    operator: str
    args: str
    count: int


class CapturedMethod(Method):
    # How the graph was obtained: torch.export, a checked trace, or the TorchScript or package that was given.
    route: Literal["export", "trace", "torchscript", "package"]
    operators: list[OperatorCalls] = []


class CaptureRecord(BaseModel):
    source: SourceRecord
    methods: list[CapturedMethod]
    tools: dict[str, str]
    tokenizer: TokenizerRecord | None = None
    warnings: list[str] = []


class Repair(BaseModel):
    name: str
    detail: str
    operators: list[str] = []


class GateResult(BaseModel):
    """`value` is None where nothing could be measured, which fails."""

    name: str
    limit: float | None
    value: float | None
    passed: bool
    message: str
    # Where the gate was set for one output.
    output: str | None = None


class OutputComparison(BaseModel):
    method: str
    name: str
    psnr_db: float | None = None
    max_error: float | None = None
    # For integer and boolean outputs: the share of places that agree.
    agreement: float | None = None
    problem: str | None = None
    # Of the worst sample.
    cosine: float | None = None
    # How often the model's top class, along the last axis, is among the package's top 1, 2, and so on.
    topk_agreement: list[float] = []
    # On this many labels: how often the package is right, and how often the model is.
    labelled: int = 0
    accuracy: float | None = None
    source_accuracy: float | None = None

    def top_agreement(self, k: int) -> float | None:
        return self.topk_agreement[k - 1] if self.topk_agreement else None


# `stock` inputs are real ones that packhouse brings.
Inputs = Literal["real", "stock", "generated"]


class ShownAnswer(BaseModel):
    lines: list[str]
    # x0, y0, x1, y1 in shares of the picture, one for each line.
    boxes: list[list[float]] = []


class ShownSample(BaseModel):
    text: str | None = None
    # A small JPEG, in base64.
    picture: str | None = None
    source: ShownAnswer
    package: ShownAnswer


class TaskVerification(BaseModel):
    """The package's answers to raw inputs, against those of the source's own pipeline."""

    name: str
    # What gave the true answers.
    reference: str
    inputs: Inputs
    samples: int
    # By their names in `FIGURES`. The first is the task's own measure; None could not be measured.
    figures: dict[str, float | None]
    examples: list[ShownSample] = []

    def worst_with(self, other: "TaskVerification") -> "TaskVerification":
        def worst(name: str, first: float | None, second: float | None) -> float | None:
            return None if first is None or second is None else max(first, second, key=FIGURES[name].badness)

        figures = {name: worst(name, value, other.figures.get(name)) for name, value in self.figures.items()}
        return self.model_copy(update={"figures": figures})

    @property
    def headline(self) -> str:
        name, value = next(iter(self.figures.items()))
        return f"{FIGURES[name].title} not measured" if value is None else FIGURES[name].text(value)


class Verification(BaseModel):
    """`passed` is true only if the saved bytes ran and met every gate."""

    passed: bool
    psnr_db: float | None
    level: Level
    inputs: Inputs
    samples: int
    # Besides real samples: those that were resized from them, or generated.
    other_samples: int = 0
    # Samples that guided the conversion, and so were left out of verification.
    calibration_samples: int = 0
    top1_agreement: float | None = None
    outputs: list[OutputComparison] = []
    task: TaskVerification | None = None

    @property
    def headline(self) -> str | None:
        """The one figure to show."""
        if self.task:
            return self.task.headline
        return None if self.psnr_db is None else f"{self.psnr_db:.1f} dB"

    # The processors that a device rule keeps a Core ML package from.
    ruled_out: list[Processor] = []


class Contents(BaseModel):
    """As `packhouse inspect` reads them from the saved bytes."""

    weight_bytes: int
    weight_bytes_by_type: dict[str, int] = {}
    # The number of calls of each operator: in the runtime itself, and inside each backend.
    operators: dict[str, int] = {}
    delegated: dict[str, dict[str, int]] = {}


class Package(BaseModel):
    target: str
    format: str
    path: str
    sha256: str
    size_bytes: int
    verification: Verification
    repairs: list[Repair] = []
    gates: list[GateResult] = []
    compression: str = "none"
    methods: list[Method] = []
    # What the runtime must have to load the package.
    operators: list[str] = []
    backends: list[str] = []
    operator_list: str | None = None
    contents: Contents | None = None
    details: Details = {}
    # The hash of each file that travels with the package, by its path.
    files: dict[str, str] = {}
    warnings: list[str] = []


class Failure(BaseModel):
    target: str
    stage: str
    message: str
    causes: list[Cause] = []

    @classmethod
    def of(cls, target: str, stage: str, error: PackhouseError) -> "Failure":
        return cls(target=target, stage=stage, message=str(error), causes=error.causes)


class TargetResult(BaseModel):
    """A package that missed a gate has both."""

    package: Package | None = None
    failure: Failure | None = None


class Manifest(BaseModel):
    schema_version: Literal[1] = 1
    name: str
    version: str
    passed: bool
    packages: list[Package]
    failures: list[Failure]
    warnings: list[str] = []
    source: SourceRecord | None = None
    config: dict[str, Any] = {}
    tools: dict[str, str] = {}
    methods: list[CapturedMethod] = []
    # The one in each package's assets.
    tokenizer: TokenizerRecord | None = None

    def to_text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"
