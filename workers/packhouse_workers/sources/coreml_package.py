"""An existing Core ML package as the source. It is its own reference, run as it is in our executor."""

from functools import partial
from pathlib import Path

import torch

from packhouse_shared.config import Image
from packhouse_shared.interface import Method, Port
from packhouse_shared.readers.mil import Function, read_model
from packhouse_workers.ir.tensors import Tensors, torch_dtype
from packhouse_workers.mil.runtime import Emulated
from packhouse_workers.sources.model import InputSpec, SourceMethod, SourceModel
from packhouse_workers.verify.runtime import call


def load_package(path: Path) -> SourceModel:
    model, runtime = read_model(path), Emulated(path)

    def run(method: Method, inputs: Tensors) -> Tensors:
        runtime.reset()
        return call(runtime, method, inputs)

    methods = [
        SourceMethod(
            each.name,
            partial(run, each),
            [_input(port, model.function(each.function)) for port in each.inputs],
        )
        for each in runtime.interface.methods
    ]
    warnings = [
        f"{name} has state, and is verified one step at a time from its initial state"
        for name, function in model.functions.items()
        if function.states
    ]
    return SourceModel(torch.nn.Module(), methods, package=path, warnings=warnings)


def _input(port: Port, function: Function) -> InputSpec:
    """A flexible input is verified at its default shape, unless the config or the samples give another."""
    feature = next(
        (each for each in function.inputs if port.feature and each.name == port.feature.name), None
    )
    spec = InputSpec(port.name, torch_dtype(port.dtype), list(port.shape))
    spec.free_axes = tuple(axis for axis, size in enumerate(port.shape) if not isinstance(size, int))
    if feature and feature.default_shape and len(feature.default_shape) == len(port.shape):
        spec.shape = list(feature.default_shape)
    elif None in port.shape:
        spec.shape = None
    if feature and feature.image:
        color = feature.image.lower().removesuffix("_float16")
        spec.image, spec.dtype = Image.model_validate({"color": color}), torch.float32
    return spec
