"""Converts and runs small models in this process, with the real converters and runtimes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats import load_runtime
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.ir.converted import Converted
from packhouse_workers.stages.convert import drive
from packhouse_workers.verify.measure import measure
from packhouse_workers.verify.runtime import StandIn

CORE_ML = {"format": "coreml", "precision": "fp32"}
HALF = {"format": "coreml"}
PORTABLE = {"format": "executorch", "backend": "portable"}
XNNPACK = {"format": "executorch"}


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
