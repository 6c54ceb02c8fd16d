"""Converts and runs small models in this process, with the real converters and runtimes."""

import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_shared.interface import Port
from packhouse_shared.manifest import CapturedMethod
from packhouse_workers.bench.cases.models import LENGTHS, SideBySide, draw
from packhouse_workers.capture.routes import export, flexible_spans
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import load_runtime
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex, SampleInfo
from packhouse_workers.ir.places import Places
from packhouse_workers.ir.saved import SavedSample
from packhouse_workers.ir.tensors import dtype_name
from packhouse_workers.stages.convert import drive
from packhouse_workers.verify.measure import measure
from packhouse_workers.verify.runtime import StandIn

CORE_ML = {"format": "coreml", "precision": "fp32"}
HALF = {"format": "coreml"}
PORTABLE = {"format": "executorch", "backend": "portable"}
XNNPACK = {"format": "executorch"}


class Capture:
    """Stands in for a capture folder."""

    folder = CaptureFolder(Path("in-memory"))

    def __init__(self, cases, samples=4):
        model = SideBySide(cases).eval()
        self._samples = []
        with torch.no_grad():
            for number in range(samples):
                inputs = {name: draw(name, number) for name in model.inputs}
                info = SampleInfo(real=False, calibration=number < samples // 2)
                outputs = model(*(each.clone() for each in inputs.values()))
                self._samples.append(SavedSample(inputs, outputs, info))
            inputs = self._ports([each.inputs for each in self._samples], LENGTHS)
            outputs = self._ports([each.outputs for each in self._samples], None)
            example = tuple(each.clone() for each in self._samples[0].inputs.values())
            program = export(model, example, [flexible_spans(port.shape) for port in inputs])
        Places(model, Path(__file__).parent).keep_model_frames(program.graph)
        self._saved = io.BytesIO()
        torch.export.save(program, self._saved)
        self.methods = [CapturedMethod(name="forward", inputs=inputs, outputs=outputs, route="export")]
        self.index = CaptureIndex(methods=self.methods, samples={"forward": [s.info for s in self._samples]})

    @staticmethod
    def _ports(samples, flexible):
        def shape(name):
            sizes = zip(*(sample[name].shape for sample in samples), strict=True)
            return [each[0] if len(set(each)) == 1 else flexible for each in sizes]

        return [
            Port(name=name, dtype=dtype_name(t.dtype), shape=shape(name)) for name, t in samples[0].items()
        ]

    def program(self, method, allows_narrow=False):
        return torch.export.load(io.BytesIO(self._saved.getvalue()))

    def samples(self, method, *, calibration_only=False):
        return [each for each in self._samples if each.info.calibration or not calibration_only]

    def example(self, method):
        return self._samples[0]


@dataclass
class Built:
    converted: Converted
    outputs: list
    device_rules: list

    @property
    def repairs(self):
        return {repair.name: repair.operators for repair in self.converted.repairs}

    def wrong(self, psnr_db=55):
        return {
            output.name: output.problem or output.agreement or output.psnr_db
            for output in self.outputs
            if output.agreement != 1 and (output.psnr_db is None or output.psnr_db < psnr_db)
        }


def build(capture, target, *, skip=(), diagnose=False):
    document = {"name": "m", "source": {"python": "m.py:m"}, "targets": [target | {"skip_repairs": [*skip]}]}
    config, kind = BuildConfig.model_validate(document), FORMATS[target["format"]]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder) / f"m{kind.suffix}"
        job = Conversion(config, config.targets[0], capture, path, frozenset(Remedy if diagnose else ()))
        converted = drive(job)
        runtime = load_runtime(path, kind.name)
        (method,) = runtime.interface.methods
        findings = runtime.device_rules() if isinstance(runtime, StandIn) else []
        return Built(converted, measure(runtime, method, capture.samples(method)).outputs, findings)
