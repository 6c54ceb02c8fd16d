"""The child process that verifies a package. It is given the samples, and never the source or its graph."""

from importlib import import_module
from pathlib import Path
from typing import Any

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.manifest import Verification
from packhouse_shared.readers.mil.rules import ruled_out
from packhouse_workers.formats import load_runtime, runtime_module
from packhouse_workers.ir.folder import CaptureFolder
from packhouse_workers.ir.saved import read_sample
from packhouse_workers.sandbox import progress
from packhouse_workers.stages.contents import read_contents
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.judging import judge_task
from packhouse_workers.verify.compare import MAX_PSNR_DB
from packhouse_workers.verify.gates import Measured
from packhouse_workers.verify.measure import Measurement, measure
from packhouse_workers.verify.remembering import Remembering
from packhouse_workers.verify.runtime import Runtime, StandIn, find_method


def verify(
    path: str, format_name: str, capture: str, calibrated: bool, lossy: bool = False
) -> dict[str, Any]:
    check = Check(CaptureFolder(Path(capture)), calibrated, lossy)
    try:
        runtimes = [load_runtime(Path(path), format_name)]
        # A format may have a second runtime on this machine. The package must pass in both.
        if native := getattr(import_module(runtime_module(format_name)), "load_native", None):
            runtimes += filter(None, [native(Path(path))])
        for runtime in runtimes:
            check.run(runtime)
    except (RefusedError, InputError) as error:
        check.measured.error = str(error).replace(f"{Path(path).parent}/", "")
    check.measured.contents = read_contents(Path(path))
    return check.measured.model_dump(mode="json")


class Check:
    """Measures a package in one runtime or several, and keeps the worst of each figure."""

    def __init__(self, folder: CaptureFolder, calibrated: bool, lossy: bool) -> None:
        self._folder, self._calibrated = folder, calibrated
        self.index = index = folder.read_index()
        self._chosen = {method: index.verified_on(method, calibrated, lossy) for method in index.samples}
        used = [info for infos in self._chosen.values() for info in infos.values()]
        real = sum(info.real and not info.resized for info in used)
        learnt = sum(info.calibration for infos in index.samples.values() for info in infos)
        self.measured = Measured(
            verification=Verification(
                passed=False,
                psnr_db=None,
                level="host",
                inputs=("stock" if index.is_stock else "real") if real else "generated",
                samples=real or len(used),
                other_samples=len(used) - real if real else 0,
                calibration_samples=learnt if calibrated else 0,
            )
        )

    def run(self, runtime: Runtime) -> None:
        measured, verification = self.measured, self.measured.verification
        verification.level, measured.methods = runtime.level, runtime.interface.methods
        if isinstance(runtime, StandIn):
            findings = runtime.device_rules()
            verification.ruled_out = ruled_out(findings)
            measured.broken_rules = [str(each) for each in findings if each.blocks]
            measured.warnings += [str(each) for each in findings if not each.blocks]
        task = load_task(self._folder.assets)
        if task is None or task.compares_tensors:
            runtime = Remembering(runtime) if task else runtime
            self._compare_tensors(runtime)
        if task:
            progress(message="comparing answers")
            found = judge_task(task, runtime, self._folder, self._calibrated)
            verification.task = found.worst_with(verification.task) if verification.task else found
            verification.inputs, verification.samples = found.inputs, found.samples
        measured.warnings += runtime.warnings()

    def _compare_tensors(self, runtime: Runtime) -> None:
        verification = self.measured.verification
        measurements: list[Measurement] = []
        for source in self.index.methods:
            progress(message=f"running {source.name}")
            chosen = self._chosen[source.name].items()
            samples = (read_sample(self._folder, source, number, info) for number, info in chosen)
            measurements.append(measure(runtime, find_method(runtime, source.name), samples))
            if not measurements[-1].outputs:
                raise RefusedError(f"no sample of {source.name} is left after calibration")
        verification.outputs += [output for each in measurements for output in each.outputs]
        scores = [output.psnr_db for output in verification.outputs if output.psnr_db is not None]
        # Integer outputs are gated by agreement; a package of only those is exact, or has no figure.
        exact = all(output.agreement == 1 for output in verification.outputs)
        broken = any(output.problem for output in verification.outputs)
        verification.psnr_db = None if broken else min(scores, default=MAX_PSNR_DB if exact else None)
        agreements = [verification.top1_agreement, measurements[0].top1_agreement()]
        verification.top1_agreement = min((each for each in agreements if each is not None), default=None)
