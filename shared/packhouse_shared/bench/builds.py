"""What a build gives a benchmark to do."""

from pydantic import BaseModel, Field

from packhouse_shared.bench.cases import Case, merge, operator_name
from packhouse_shared.bench.results import ComputeUnits, PackageResult, Status
from packhouse_shared.config import BuildConfig, Gates
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.manifest import Manifest
from packhouse_shared.readers.mil.rules import usable_units

# Where a capture's index and samples go among the files that a runner is sent.
REFERENCE_FOLDER = ".reference"


class PackageWork(BaseModel):
    path: str
    format: str
    sha256: str
    target: str | None = None
    compute_units: ComputeUnits | None = None
    # What a machine must have to run it, as `runtime_needed` names it.
    runtime: str
    gates: Gates = Field(default_factory=Gates)
    # Whether the samples that guided its conversion must be left out of the check.
    calibrated: bool = False
    # Whether it is checked on real samples alone, where there are any.
    lossy: bool = False
    files: dict[str, str] = {}

    def unmeasured(self, status: Status, reason: str | None) -> PackageResult:
        return PackageResult(
            package=self.path,
            format=self.format,
            sha256=self.sha256,
            target=self.target,
            compute_units=self.compute_units,
            status=status,
            reason=reason,
        )


def runtime_needed(format_name: str, backends: list[str]) -> str:
    on_apple = format_name == "executorch" and any("coreml" in backend.lower() for backend in backends)
    return "executorch-coreml" if on_apple else format_name


def for_each_unit(work: PackageWork, units: list[ComputeUnits]) -> list[PackageWork]:
    if work.format != "coreml":
        return [work]
    return [work.model_copy(update={"compute_units": each}) for each in dict.fromkeys(units)]


def package_work(manifest: Manifest, options: BenchmarkConfig) -> list[PackageWork]:
    """For the packages that passed."""
    config = BuildConfig.model_validate(manifest.config)
    names = [target.name for target in config.targets]
    if unknown := next((name for name in options.targets if name not in names), None):
        raise InputError(f"targets: the build has no target {unknown!r}; {suggestion(unknown, names)}")
    works = []
    for package in manifest.packages:
        if package.verification.passed and package.target in (options.targets or names):
            work = PackageWork(
                path=package.path,
                format=package.format,
                sha256=package.sha256,
                target=package.target,
                runtime=runtime_needed(package.format, package.backends),
                gates=config.gates_for(config.target(package.target)),
                calibrated=package.verification.calibration_samples > 0,
                lossy=config.target(package.target).is_lossy,
            )
            units = [usable_units(package.verification.ruled_out, each) for each in options.compute_units]
            works += for_each_unit(work, units)
    if not works:
        raise InputError("the build has no package that passed")
    return works


def traced_cases(manifest: Manifest) -> list[Case]:
    cases = merge(
        Case(name, call.args, {manifest.name: call.count})
        for method in manifest.methods
        for call in method.operators
        if (name := operator_name(call.operator))
    )
    if not cases:
        raise InputError("the build has no operator calls, as its source could not be exported as a graph")
    return cases
