"""Runs a package in Core ML itself, on chosen compute units. It needs a Mac."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from packhouse_shared.bench.results import ComputeUnits, OperatorTime
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_shared.readers.mil import read_model
from packhouse_shared.readers.mil.model import Function
from packhouse_workers.formats import load_runtime
from packhouse_workers.ir.tensors import Tensors

# So that a result fits in one request.
_MOST_PLACEMENTS = 2000
_PLACES = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "neural_engine",
}


def loader(path: Path, units: ComputeUnits) -> Callable[[], "DeviceRuntime"]:
    """Compiles first, as Xcode does before an app ships, so that a load is timed without that."""
    import coremltools as ct

    # The emulator only reads the stored interface here. It computes nothing.
    interface, model = load_runtime(path, "coreml").interface, read_model(path)
    functions = {method.name: model.function(method.function) for method in interface.methods}
    compiled = str(path)
    if model.container != "mlmodelc":
        # Core ML keeps what it specialises by path, so a new path makes the first load a cold one.
        compiled = ct.utils.compile_model(str(path), str(Path("model.mlmodelc").absolute()))
    labels = model.function().class_labels or []
    return partial(DeviceRuntime, compiled, ct.ComputeUnit[units.upper()], interface, functions, labels)


@dataclass
class DeviceRuntime:
    compiled: str
    units: Any
    interface: Interface
    functions: dict[str, Function]
    labels: list[str | int]
    level: Level = "device"

    def __post_init__(self) -> None:
        from coremltools.models import CompiledMLModel

        # Core ML refuses a function's name for a model that has only one.
        several = len(self.functions) > 1
        self._models = {
            name: CompiledMLModel(self.compiled, self.units, function.name if several else None)
            for name, function in self.functions.items()
        }
        self.reset()

    def reset(self) -> None:
        self._states = {
            name: self._models[name].make_state() for name, each in self.functions.items() if each.states
        }

    def warnings(self) -> list[str]:
        return []

    def run(self, method: Method, features: Tensors) -> Tensors:
        colours = {feature.name: feature.image for feature in self.functions[method.name].inputs}
        given = {name: _to_core_ml(tensor, colours[name]) for name, tensor in features.items()}
        try:
            outputs = self._models[method.name].predict(given, self._states.get(method.name))
        except RuntimeError as error:
            raise RefusedError(f"Core ML can't run {method.name}: {error}") from None
        return {name: self._from_core_ml(value) for name, value in outputs.items()}

    def _from_core_ml(self, value: Any) -> torch.Tensor:
        """A classifier's label becomes its index, and its dictionary the scores, as in the emulator."""
        if isinstance(value, dict):
            return torch.tensor([[value[label] for label in self.labels]])
        if self.labels and isinstance(value, str | int):
            return torch.tensor(self.labels.index(value))
        return torch.from_numpy(np.array(value))

    def placements(self, method: Method) -> list[OperatorTime]:
        """Where Core ML plans to run each operator, and its own estimate of each one's share of the time."""
        from coremltools.models.compute_plan import MLComputePlan

        try:
            plan = MLComputePlan.load_from_path(self.compiled, self.units)
        except (RuntimeError, ValueError):
            return []  # It needs macOS 14.4.
        program = plan.model_structure.program
        function = program and program.functions.get(self.functions[method.name].name)
        if not function:
            return []
        found = []
        for operation in _walk(function.block):
            # Constants have no placement.
            if usage := plan.get_compute_device_usage_for_mlprogram_operation(operation):
                cost = plan.get_estimated_cost_for_mlprogram_operation(operation)
                found.append(
                    OperatorTime(
                        operation.operator_name,
                        share=cost and cost.weight,
                        placement=_PLACES.get(type(usage.preferred_compute_device).__name__),
                        output=next((output.name for output in operation.outputs), None),
                    )
                )
        return sorted(found, key=lambda each: -(each.share or 0))[:_MOST_PLACEMENTS]


def _walk(block: Any) -> Iterator[Any]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from _walk(inner)


def _to_core_ml(tensor: torch.Tensor, colour: str | None) -> Any:
    if colour is None:
        return tensor.numpy()
    from PIL import Image

    pixels = (tensor[0].flip(0) if colour == "BGR" else tensor[0]).permute(1, 2, 0).squeeze(2)
    return Image.fromarray((pixels.float() if colour.endswith("16") else pixels.byte()).contiguous().numpy())
