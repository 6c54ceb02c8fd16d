"""Runs a package in Core ML itself. Works only on macOS, and has not been run there yet."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import coremltools as ct
import torch

from packhouse_shared.bench.results import ComputeUnits
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_workers.ir.tensors import Tensors


class Native:
    level: Level = "host"

    def __init__(self, path: Path, interface: Interface, units: ComputeUnits) -> None:
        self.interface = interface
        # Opening a package rewrites its manifest, so Core ML gets a copy.
        self._folder = tempfile.TemporaryDirectory()
        copy = str(shutil.copytree(path, Path(self._folder.name, path.name)))
        several = len(interface.methods) > 1
        self._models = {
            method.name: ct.models.MLModel(
                copy,
                compute_units=ct.ComputeUnit[units.upper()],
                function_name=method.function if several else None,
            )
            for method in interface.methods
        }
        self._states: dict[str, Any] = {}

    def run(self, method: Method, features: Tensors) -> Tensors:
        model = self._models[method.name]
        description = model.get_spec().description
        inputs = next(
            (each for each in description.functions if each.name == method.function), description
        ).input
        images = {each.name: each.type.imageType for each in inputs if each.type.HasField("imageType")}
        given = {
            name: _picture(tensor, images[name]) if name in images else tensor.numpy()
            for name, tensor in features.items()
        }
        try:
            if method.state and method.name not in self._states:
                self._states[method.name] = model.make_state()
            results = model.predict(given, state=self._states.get(method.name))
        except Exception as error:  # coremltools raises a bare Exception for a model that didn't compile.
            raise RefusedError(f"Core ML can't run the package: {error}") from None
        return {
            port.feature.name: torch.as_tensor(results[port.feature.name])
            for port in method.outputs
            if port.feature
        }

    def reset(self) -> None:
        self._states.clear()

    def warnings(self) -> list[str]:
        return []


def _picture(tensor: torch.Tensor, kind: Any) -> Any:
    from PIL import Image

    pixels = tensor[0].flip(0) if kind.colorSpace == kind.BGR else tensor[0]
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(-1).to(torch.uint8).contiguous().numpy())
