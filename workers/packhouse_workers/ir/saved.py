"""A finished capture, as converters read it."""

from dataclasses import dataclass
from functools import cached_property

import torch

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method, Port
from packhouse_shared.manifest import CapturedMethod
from packhouse_workers.ir.archive import load_program
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex, SampleInfo
from packhouse_workers.ir.tensors import Tensors, read_arrays, torch_dtype
from packhouse_workers.ir.weights import MappedWeights


@dataclass
class SavedSample:
    inputs: Tensors
    outputs: Tensors
    info: SampleInfo


def read_sample(folder: CaptureFolder, method: Method, number: int, info: SampleInfo) -> SavedSample:
    def typed(arrays: Tensors, ports: list[Port]) -> Tensors:
        return {port.name: arrays[port.name].to(torch_dtype(port.dtype)) for port in ports}

    inputs = typed(read_arrays(folder.inputs(method.name, number)), method.inputs)
    return SavedSample(inputs, typed(read_arrays(folder.outputs(method.name, number)), method.outputs), info)


@dataclass
class SavedCapture:
    folder: CaptureFolder

    @cached_property
    def index(self) -> CaptureIndex:
        return self.folder.read_index()

    @property
    def methods(self) -> list[CapturedMethod]:
        return self.index.methods

    def program(self, method: Method, *, allows_narrow: bool = False) -> torch.export.ExportedProgram:
        """The method's functional graph: it takes the inputs in order, and gives the outputs in order."""
        path = self.folder.program(method.name)
        if not path.exists() and not self.index.export_causes:
            raise RefusedError("another version of packhouse captured this model; build it again")
        if not path.exists():
            raise RefusedError(
                "this format needs a graph, and the TorchScript source can't be exported as one",
                self.index.export_causes,
            )
        return load_program(path, MappedWeights(self.folder.weights, allows_narrow))

    def script(self) -> torch.jit.ScriptModule | None:
        """The source itself, where it is a TorchScript file."""
        return (
            torch.jit.load(self.folder.script, map_location="cpu").eval()
            if self.folder.script.exists()
            else None
        )

    def samples(self, method: Method, *, calibration_only: bool = False) -> list[SavedSample]:
        return [
            read_sample(self.folder, method, number, info)
            for number, info in enumerate(self.index.samples[method.name])
            if info.calibration or not calibration_only
        ]

    def example(self, method: Method) -> SavedSample:
        return read_sample(self.folder, method, 0, self.index.samples[method.name][0])
