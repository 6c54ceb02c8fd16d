"""The child processes of the full self-test: they write the cases, and run them in Core ML."""

import platform
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.bench.results import ComputeUnits
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.gates import DEFAULT_MIN_PSNR_DB
from packhouse_shared.readers.mil import read_model
from packhouse_workers.bench import coreml_device
from packhouse_workers.bench.cases import GROUPS
from packhouse_workers.bench.cases.capture import Capture
from packhouse_workers.bench.cases.rules import write_case
from packhouse_workers.bench.devices import processor_name
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.ir.tensors import Tensors, read_arrays, write_arrays
from packhouse_workers.mil.checks import default_shape
from packhouse_workers.mil.runtime import Emulated
from packhouse_workers.stages.convert import drive
from packhouse_workers.verify.compare import Comparison
from packhouse_workers.verify.runtime import to_feature

_PACKAGE = "Cases.mlpackage"
# So that state is read back.
_RULE_STEPS = 2


def machine() -> str:
    return f"{processor_name()}, {platform.platform()}"


def list_cases() -> dict[str, list[str]]:
    return {group: list(cases) for group, cases in GROUPS.items()}


def write_cases(group: str, names: list[str], precision: str, folder: str) -> None:
    capture, path = Capture({name: GROUPS[group][name] for name in names}), Path(folder, _PACKAGE)
    target = {"format": "coreml", "precision": precision}
    config = BuildConfig.model_validate({"name": group, "source": {"python": "-.py:_"}, "targets": [target]})
    drive(Conversion(config, config.targets[0], capture, path))
    (method,) = Emulated(path).interface.methods
    samples = [
        {
            port.feature.name: to_feature(port, each.inputs[port.name])
            for port in method.inputs
            if port.feature
        }
        for each in capture.samples(method)
    ]
    _save(samples, folder)


def write_rule(rule: str, folder: str) -> None:
    write_case(rule, path := Path(folder, _PACKAGE))
    inputs = read_model(path).function().inputs
    shapes = {each.name: (each.enumerated_shapes or [default_shape(each)])[0] for each in inputs}
    torch.manual_seed(0)
    _save([{name: torch.randn(shape) for name, shape in shapes.items()} for _ in range(_RULE_STEPS)], folder)


def _save(samples: list[Tensors], folder: str) -> None:
    for number, features in enumerate(samples):
        write_arrays(Path(folder, f"{number}.npz"), features)


def compare(folder: str, units: ComputeUnits) -> dict[str, Any]:
    """How each output differs from the emulator's, and where Core ML planned to run the operators."""
    path = Path(folder, _PACKAGE)
    emulator, device = Emulated(path), coreml_device.loader(path, units)()
    (method,) = emulator.interface.methods
    ports = {port.feature.name: port.name for port in method.outputs if port.feature}
    comparisons = {feature: Comparison(method.name, name) for feature, name in ports.items()}
    for file in sorted(Path(folder).glob("*.npz")):
        expected, found = (each.run(method, read_arrays(file)) for each in (emulator, device))
        for feature, comparison in comparisons.items():
            comparison.add(expected[feature], found[feature])
    differences = {}
    for output in (each.result() for each in comparisons.values()):
        if output.problem:
            differences[output.name] = output.problem.replace("model", "emulator")
        elif output.agreement is not None and output.agreement < 1:
            differences[output.name] = f"agrees in {output.agreement:.1%} of places"
        elif output.psnr_db is not None and output.psnr_db < DEFAULT_MIN_PSNR_DB:
            differences[output.name] = f"is off by up to {output.max_error:.3g}, at {output.psnr_db:.1f} dB"
    places = {each.placement for each in device.placements(method) if each.placement}
    return {"differences": differences, "placed_on": sorted(places)}
