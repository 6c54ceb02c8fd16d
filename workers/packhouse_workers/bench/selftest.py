"""Shows whether this machine can be a runner, by using each device and runtime for real."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from packhouse_shared.bench.builds import package_work
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import PackageResult
from packhouse_shared.config import load_config
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import InputError, MachineError, PackhouseError
from packhouse_shared.formats import FORMATS
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_shared.workflow import assemble
from packhouse_workers import pipeline
from packhouse_workers.bench.conformance import Conformance, Report, Trial
from packhouse_workers.bench.packages import available_runtimes, time_package
from packhouse_workers.bench.session import Session, Setup
from packhouse_workers.sandbox import Children

_SMALL, _LARGE = (
    Case("aten.mm.default", f"((T([{n}, {n}], f32), T([{n}, {n}], f32)), {{}})") for n in (128, 2048)
)
_INDEXED = Case("aten.gather.default", "((T([3, 64], f32), 0, T([500, 64], i64)), {})")
_MODEL = """\
import torch

def build():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)]
    return torch.nn.Sequential(*layers).eval(), (torch.rand(1, 3, 64, 64),)
"""


class Check(NamedTuple):
    status: str
    subject: str
    detail: str


def run_checks() -> Iterator[Check]:
    with Session(Setup()) as session:
        devices = session.available_devices
        yield _check_device(session)
    for device in devices[1:]:
        try:
            with Session(Setup(device)) as session:
                yield _check_device(session)
        except PackhouseError as error:
            yield Check("failed", device, error.message)
    for kind in ("cuda", "mps"):
        if not any(device.startswith(kind) for device in devices):
            yield Check("absent", kind, "torch finds no such device here")
    runtimes = available_runtimes()
    for name, row in FORMATS.items():
        if name in runtimes:
            yield from _check_runtime(name)
        else:
            yield Check("absent", name, "it needs a Mac" if row.needs_mac else "it is not installed")


def compare_with_core_ml(report_file: Path, only: Collection[str]) -> Iterator[Check]:
    """Keeps the report current, so that an interrupted run leaves what it found."""
    if "coreml" not in available_runtimes():
        raise MachineError("--full runs its cases in Core ML, which needs a Mac")
    try:
        if report_file.exists():
            Report.model_validate_json(report_file.read_bytes())
    except (ValidationError, IsADirectoryError):
        raise InputError(f"--report: {report_file} is not an earlier report; name another file") from None
    report_file.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="packhouse-") as work,
        Children(WorkerSettings(), confine=False) as children,
    ):
        conformance = Conformance(children, Path(work))
        report = conformance.empty_report()
        for trial in conformance.trials(only):
            report.trials.append(trial)
            report_file.write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")
            yield _judge_trial(trial)


def _judge_trial(trial: Trial) -> Check:
    subject = f"{trial.kind} {trial.name}, {trial.precision}, {trial.compute_units}"
    if trial.problems:
        return Check("failed" if trial.kind == "operators" else "holds", subject, "; ".join(trial.problems))
    places = " and ".join(trial.placed_on) or "nothing that Core ML would name"
    return Check("ok" if trial.kind == "operators" else "not seen", subject, f"as emulated, on {places}")


def _check_device(session: Session) -> Check:
    small, large, indexed = results = [session.run(case) for case in (_SMALL, _LARGE, _INDEXED)]
    name = session.setup.device
    if not (small.median_us and large.median_us and indexed.median_us):
        return Check("failed", name, next(str(each.reason) for each in results if not each.median_us))
    # A clock that does not wait for the device gives about the same time for both.
    if large.median_us < 2 * small.median_us:
        return Check(
            "failed",
            name,
            f"4,096 times the work took only {large.median_us / small.median_us:.1f} times as long",
        )
    return Check("ok", name, f"{session.device}, {(large.flops or 0) / large.median_us / 1e3:,.0f} GFLOP/s")


def _check_runtime(name: str) -> Iterator[Check]:
    with (
        tempfile.TemporaryDirectory(prefix="packhouse-") as work,
        Children(WorkerSettings(), confine=False) as children,
    ):
        root, context = Path(work), pipeline.Context(children)
        (root / "model.py").write_text(_MODEL)
        (root / "model.yaml").write_text(
            f"{{name: selftest, source: {{python: 'model.py:build'}}, targets: [{name}]}}"
        )
        config, capture, out = load_config(root / "model.yaml").config, root / "capture", root / "out"
        try:
            record = pipeline.capture(config, root, capture, context)
            manifest = assemble(config, record, [pipeline.package(config, name, capture, out, context)])
            for failure in manifest.failures:
                yield Check("failed", name, failure.message)
            if manifest.passed:
                for each in package_work(manifest, BenchmarkConfig()):
                    yield from map(_judge, time_package(children, each, out / each.path, capture))
        except PackhouseError as error:
            yield Check("failed", name, error.message)


def _judge(result: PackageResult) -> Check:
    check = result.verification
    if not (result.median_us and check and check.passed):
        return Check("failed", result.label, "; ".join(check.problems) if check else str(result.reason))
    places = sorted({each.placement for each in result.operators if each.placement})
    placed = (
        f", placed on {' and '.join(places) or 'nothing that Core ML would name'}"
        if result.compute_units
        else ""
    )
    return Check("ok", result.label, f"{result.median_us:,.0f} us, {check.psnr_db} dB{placed}")
