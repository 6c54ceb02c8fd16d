"""Converts and runs small models in this process, with the real converters and runtimes."""

import inspect
import io
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_shared.interface import Port, Range
from packhouse_shared.manifest import CapturedMethod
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

CORE_ML = {"format": "coreml", "precision": "fp32"}
HALF = {"format": "coreml"}
PORTABLE = {"format": "executorch", "backend": "portable"}
XNNPACK = {"format": "executorch"}

# The flexible size: its range, then its value in each sample. The first is the one captured.
LENGTHS, _SIZES = Range(min=6, max=24), (12, 6, 24, 13)
# A case is a function whose parameters are named after these. `n` is the flexible size.
INPUTS = {
    "x": lambda n: torch.randn(4, 6),
    "y": lambda n: torch.randn(4, 6),
    "v": lambda n: torch.randn(6),
    "one": lambda n: torch.randn(()),
    "pos": lambda n: torch.rand(4, 6) * 0.9 + 0.05,
    "seq": lambda n: torch.randn(2, 4, 6),
    "img": lambda n: torch.randn(2, 4, 6, 8),
    "vol": lambda n: torch.randn(1, 4, 4, 6, 6),
    "wave": lambda n: torch.randn(2, 96),
    "grid": lambda n: torch.rand(2, 3, 5, 2) * 2.6 - 1.3,
    "six": lambda n: torch.randn(2, 3, 2, 2, 3, 4),
    "z": lambda n: torch.randn(4, 6, dtype=torch.complex64),
    "f64": lambda n: torch.randn(4, 6, dtype=torch.float64),
    "f16": lambda n: torch.randn(4, 6).half(),
    "i": lambda n: torch.randint(-20, 20, (4, 6)),
    "j": lambda n: torch.randint(1, 7, (4, 6)) * (torch.randint(2, (4, 6)) * 2 - 1),
    "i32": lambda n: torch.randint(-20, 20, (4, 6), dtype=torch.int32),
    "u8": lambda n: torch.randint(256, (4, 6), dtype=torch.uint8),
    "ids": lambda n: torch.randint(4, (4, 6)),
    "rows": lambda n: torch.randperm(4)[:3],
    "at": lambda n: torch.randint(3, ()),
    "m": lambda n: torch.randperm(24).reshape(4, 6) < 11,
    "keep": lambda n: torch.randperm(4) < 2,
    "text": lambda n: torch.randn(2, n, 4),
    "sound": lambda n: torch.randn(2, 4, n),
    "strip": lambda n: torch.randn(1, 4, n, 8),
    "tokens": lambda n: torch.randint(4, (2, n)),
}


class Case(torch.nn.Module):
    """A function of the named inputs. Its keyword-only parameters are its layers."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        layers = function.__kwdefaults__ or {}
        self.layers = torch.nn.ModuleDict(layers)
        self.inputs = [name for name in inspect.signature(function).parameters if name not in layers]

    def forward(self, *tensors):
        return [each.resolve_conj() for each in pytree.tree_leaves(self.function(*tensors))]


class SideBySide(torch.nn.Module):
    """Many cases as one model, as a lowering's cost is mostly fixed."""

    def __init__(self, cases):
        super().__init__()
        self.cases = torch.nn.ModuleDict({name: Case(function) for name, function in cases.items()})
        self.inputs = list(dict.fromkeys(name for case in self.cases.values() for name in case.inputs))

    def forward(self, *tensors):
        given = dict(zip(self.inputs, tensors, strict=True))
        return {
            f"{name}_{number}": result
            for name, case in self.cases.items()
            for number, result in enumerate(case(*map(given.get, case.inputs)))
        }


def _draw(name, number):
    torch.manual_seed(zlib.crc32(name.encode(), number))
    return INPUTS[name](_SIZES[number % len(_SIZES)])


class Capture:
    """Stands in for a capture folder."""

    folder = CaptureFolder(Path("in-memory"))

    def __init__(self, cases, samples=4):
        model = SideBySide(cases).eval()
        self._samples = []
        with torch.no_grad():
            for number in range(samples):
                inputs = {name: _draw(name, number) for name in model.inputs}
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

    def program(self, method):
        return torch.export.load(io.BytesIO(self._saved.getvalue()))

    def samples(self, method, *, calibration_only=False):
        return [each for each in self._samples if each.info.calibration or not calibration_only]

    def example(self, method):
        return self._samples[0]


@dataclass
class Built:
    converted: Converted
    outputs: list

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
        return Built(converted, measure(runtime, method, capture.samples(method)).outputs)
