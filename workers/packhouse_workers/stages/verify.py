"""The child process that verifies a package. It is given the samples, and never the source or its graph."""

from importlib import import_module
from pathlib import Path
from typing import Any

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.manifest import Verification
from packhouse_shared.readers.mil.rules import ruled_out
from packhouse_workers.formats import load_runtime, runtime_module
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex, SampleInfo
from packhouse_workers.ir.saved import read_sample
from packhouse_workers.sandbox import progress
from packhouse_workers.stages.contents import read_contents
from packhouse_workers.verify.compare import MAX_PSNR_DB
from packhouse_workers.verify.gates import Measured
from packhouse_workers.verify.measure import Measurement, measure
from packhouse_workers.verify.runtime import Runtime, StandIn, find_method


def verify(
    path: str, format_name: str, capture: str, calibrated: bool, lossy: bool = False
) -> dict[str, Any]:
    folder = CaptureFolder(Path(capture))
    index = folder.read_index()
    chosen = {method: index.verified_on(method, calibrated, lossy) for method in index.samples}
    used = [info for infos in chosen.values() for info in infos.values()]
    real = sum(info.real and not info.resized for info in used)
    learnt = sum(info.calibration for infos in index.samples.values() for info in infos)
    measured = Measured(
        verification=Verification(
            passed=False,
            psnr_db=None,
            level="host",
            inputs="real" if real else "generated",
            samples=real or len(used),
            other_samples=len(used) - real if real else 0,
            calibration_samples=learnt if calibrated else 0,
        )
    )
    try:
        runtimes = [load_runtime(Path(path), format_name)]
        # A format may have a second runtime on this machine. The package must pass in both.
        if native := getattr(import_module(runtime_module(format_name)), "load_native", None):
            runtimes += filter(None, [native(Path(path))])
        for runtime in runtimes:
            _run(runtime, folder, index, chosen, measured)
    except (RefusedError, InputError) as error:
        measured.error = str(error).replace(f"{Path(path).parent}/", "")
    measured.contents = read_contents(Path(path))
    return measured.model_dump(mode="json")


def _run(
    runtime: Runtime,
    folder: CaptureFolder,
    index: CaptureIndex,
    chosen: dict[str, dict[int, SampleInfo]],
    measured: Measured,
) -> None:
    verification = measured.verification
    verification.level = runtime.level
    measured.methods = runtime.interface.methods
    if isinstance(runtime, StandIn):
        findings = runtime.device_rules()
        verification.ruled_out = ruled_out(findings)
        measured.broken_rules = [str(each) for each in findings if each.blocks]
        measured.warnings += [str(each) for each in findings if not each.blocks]
    measurements: list[Measurement] = []
    for source in index.methods:
        progress(message=f"running {source.name}")
        samples = (read_sample(folder, source, number, info) for number, info in chosen[source.name].items())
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
    measured.warnings += runtime.warnings()
