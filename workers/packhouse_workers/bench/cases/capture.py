"""Captures cases in this process, with inputs that suit them."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.interface import Dimension, Method, Port
from packhouse_shared.manifest import CapturedMethod
from packhouse_workers.bench.cases.models import LENGTHS, Cases, SideBySide, draw
from packhouse_workers.capture.routes import export, flexible_spans
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex, SampleInfo
from packhouse_workers.ir.places import Places
from packhouse_workers.ir.saved import SavedCapture, SavedSample
from packhouse_workers.ir.tensors import Tensors, dtype_name


class Capture(SavedCapture):
    """Stands in for a capture folder."""

    def __init__(self, cases: Cases, samples: int = 4) -> None:
        super().__init__(CaptureFolder(Path("in-memory")))
        model = SideBySide(cases).eval()
        self._samples = []
        with torch.no_grad():
            for number in range(samples):
                given = {name: draw(name, number) for name in model.inputs}
                info = SampleInfo(real=False, calibration=number < samples // 2)
                results = model(*(each.clone() for each in given.values()))
                self._samples.append(SavedSample(given, results, info))
            inputs = _ports([each.inputs for each in self._samples], LENGTHS)
            outputs = _ports([each.outputs for each in self._samples], None)
            example = tuple(each.clone() for each in self._samples[0].inputs.values())
            program = export(model, example, [flexible_spans(port.shape) for port in inputs])
        Places(model, Path(__file__).parent).keep_model_frames(program.graph)
        self._saved = io.BytesIO()
        torch.export.save(program, self._saved)
        method = CapturedMethod(name="forward", inputs=inputs, outputs=outputs, route="export")
        self.index = CaptureIndex(methods=[method], samples={"forward": [s.info for s in self._samples]})

    def program(self, method: Method, **_: Any) -> torch.export.ExportedProgram:
        return torch.export.load(io.BytesIO(self._saved.getvalue()))

    def samples(self, method: Method, *, calibration_only: bool = False) -> list[SavedSample]:
        return [each for each in self._samples if each.info.calibration or not calibration_only]

    def example(self, method: Method) -> SavedSample:
        return self._samples[0]


def _ports(samples: Sequence[Tensors], flexible: Dimension) -> list[Port]:
    def shape(name: str) -> list[Dimension]:
        sizes = zip(*(sample[name].shape for sample in samples), strict=True)
        return [each[0] if len(set(each)) == 1 else flexible for each in sizes]

    return [
        Port(name=name, dtype=dtype_name(each.dtype), shape=shape(name)) for name, each in samples[0].items()
    ]
