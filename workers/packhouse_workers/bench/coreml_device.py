"""Runs a package in Core ML itself, on chosen compute units. It needs a Mac."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from packhouse_shared.bench.results import ComputeUnits, OperatorTime
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_workers.formats.package import load_runtime
from packhouse_workers.tensors import Tensors

_PLACES = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "neural_engine",
}
# From Core ML's FeatureTypes.proto.
_BGR, _GRAY_FLOAT16 = 30, 40


def loader(path: Path, units: ComputeUnits) -> Callable[[], "DeviceRuntime"]:
    """Compiles first, as Xcode does before an app ships, so that a load is timed without that."""
    import coremltools as ct

    # The emulator only reads the stored interface here. It computes nothing.
    interface, compiled, spec = load_runtime(path, "coreml").interface, path, None
    if path.suffix != ".mlmodelc":
        spec = ct.utils.load_spec(str(path))
        # Core ML keeps what it specialises by path, so a new path makes the first load a cold one.
        compiled = Path(ct.utils.compile_model(str(path), str(Path("model.mlmodelc").absolute())))
    return partial(DeviceRuntime, str(compiled), ct.ComputeUnit[units.upper()], interface, spec)


class DeviceRuntime:
    level: Level = "device"

    def __init__(self, compiled: str, units: Any, interface: Interface, spec: Any) -> None:
        from coremltools.models import CompiledMLModel

        self.interface, self._compiled, self._units = interface, compiled, units
        # Core ML refuses a function's name for a model that has only one.
        named = len(interface.methods) > 1
        self._models = {
            each.name: CompiledMLModel(compiled, units, (each.function or each.name) if named else None)
            for each in interface.methods
        }
        self._colours, self._labels = _colours(spec), _labels(spec)
        self.reset()

    def reset(self) -> None:
        self._states = {
            each.name: self._models[each.name].make_state() for each in self.interface.methods if each.state
        }

    def warnings(self) -> list[str]:
        return []

    def run(self, method: Method, features: Tensors) -> Tensors:
        given = {name: self._to_core_ml(name, tensor) for name, tensor in features.items()}
        try:
            outputs = self._models[method.name].predict(given, self._states.get(method.name))
        except RuntimeError as error:
            raise RefusedError(f"Core ML can't run {method.name}: {error}") from None
        return {name: self._from_core_ml(name, value) for name, value in outputs.items()}

    def _to_core_ml(self, name: str, tensor: torch.Tensor) -> Any:
        if name not in self._colours:
            return tensor.numpy()
        from PIL import Image

        colour, pixels = (
            self._colours[name],
            tensor.reshape(-1, *tensor.shape[-2:]).permute(1, 2, 0).squeeze(2),
        )
        pixels = pixels.flip(2) if colour == _BGR else pixels
        return Image.fromarray(
            (pixels.float() if colour == _GRAY_FLOAT16 else pixels.byte()).contiguous().numpy()
        )

    def _from_core_ml(self, name: str, value: Any) -> torch.Tensor:
        """A classifier's label becomes its index, and its dictionary the scores, as in the emulator."""
        if isinstance(value, dict):
            return torch.tensor([[value[label] for label in self._labels]])
        if self._labels and isinstance(value, str | int):
            return torch.tensor(self._labels.index(value))
        return torch.from_numpy(np.array(value))

    def placements(self, method: Method) -> list[OperatorTime]:
        """Where Core ML plans to run each operator, and its own estimate of each one's share of the time."""
        from coremltools.models.compute_plan import MLComputePlan

        try:
            plan = MLComputePlan.load_from_path(self._compiled, self._units)
        except (RuntimeError, ValueError):
            return []  # It needs macOS 14.4.
        program = plan.model_structure.program
        function = program and program.functions.get(
            method.function or method.name, program.functions.get("main")
        )
        found = []
        for operation in _walk(function.block) if function else ():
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
        return sorted(found, key=lambda each: -(each.share or 0))


def _walk(block: Any) -> Iterator[Any]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from _walk(inner)


def _colours(spec: Any) -> dict[str, int]:
    descriptions = [spec.description, *spec.description.functions] if spec else []
    inputs = (feature for description in descriptions for feature in description.input)
    return {each.name: each.type.imageType.colorSpace for each in inputs if each.type.HasField("imageType")}


def _labels(spec: Any) -> list[str | int]:
    for function in spec.mlProgram.functions.values() if spec else ():
        for operation in function.block_specializations[function.opset].operations:
            if operation.type == "classify":
                classes = operation.inputs["classes"].arguments[0].value.immediateValue.list.values
                tensors = [each.immediateValue.tensor for each in classes]
                return [[*each.strings.values, *each.longInts.values][0] for each in tensors]
    return []
