"""Runs a package as if it were the source model, by applying the mapping stored in it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch

from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import Feature, Interface, Method, Port, format_shape
from packhouse_shared.manifest import Level
from packhouse_shared.readers.mil.rules import Finding
from packhouse_workers.ir.tensors import Tensors, cast_losslessly, torch_dtype


class Runtime(Protocol):
    """A saved package, loaded into whatever can run it here."""

    level: Level
    # As stored in the package, or made from the package's own features where it has none.
    interface: Interface

    def run(self, method: Method, features: Tensors) -> Tensors:
        """Takes and gives tensors by feature name, in the features' types and shapes."""

    def reset(self) -> None:
        """Returns every method to its initial state."""

    def warnings(self) -> list[str]:
        """What the runs so far showed about the package."""


@runtime_checkable
class TextWriter(Protocol):
    """A runtime whose makers ship the loop that writes text."""

    def write_text(self, tokenizer: Path, prompt: str, count: int) -> str:
        """The greedy continuation."""


@runtime_checkable
class StandIn(Protocol):
    """A runtime that emulates a device's, and so would not show its faults."""

    def device_rules(self) -> list[Finding]:
        """Those that the package breaks."""


def same_ports(tensors: Iterable[Feature]) -> list[Port]:
    """Ports for a package that stores no mapping, whose features are all there is."""
    return [Port(**dict(feature), feature=feature) for feature in tensors]


def find_method(runtime: Runtime, name: str | None) -> Method:
    methods = {method.name: method for method in runtime.interface.methods}
    if name is not None and name not in methods:
        raise InputError(f"the package has no method {name!r}; {suggestion(name, methods)}")
    return methods[name] if name else runtime.interface.methods[0]


def call(runtime: Runtime, method: Method, inputs: Tensors) -> Tensors:
    features = {}
    for port in method.inputs:
        if port.feature is None:
            continue
        if port.name not in inputs:
            raise InputError(f"the input {port.name!r} is missing: {port.dtype}{format_shape(port.shape)}")
        tensor = inputs[port.name]
        if not port.admits(tuple(tensor.shape)):
            raise InputError(
                f"the input {port.name!r} has shape {list(tensor.shape)}, "
                f"but the package takes {format_shape(port.shape)}"
            )
        features[port.feature.name] = to_feature(
            port, cast_losslessly(port.name, tensor, torch_dtype(port.dtype))
        )
    with torch.no_grad():
        results = runtime.run(method, features)
    return {
        port.name: from_feature(port, results[port.feature.name]) for port in method.outputs if port.feature
    }


def to_feature(port: Port, tensor: torch.Tensor) -> torch.Tensor:
    assert port.feature
    if tensor.is_complex() and not torch_dtype(port.feature.dtype).is_complex:
        tensor = torch.view_as_real(tensor.resolve_conj())
    tensor = cast_losslessly(port.name, tensor, torch_dtype(port.feature.dtype))
    if tensor.dim() != len(port.feature.shape):
        tensor = tensor.reshape([size if isinstance(size, int) else -1 for size in port.feature.shape])
    return tensor.clone(memory_format=torch.contiguous_format)


def from_feature(port: Port, tensor: torch.Tensor) -> torch.Tensor:
    """Undoes only what the mapping states, so that a result of the wrong shape stays wrong."""
    assert port.feature
    dtype = torch_dtype(port.dtype)
    paired = dtype.is_complex and not tensor.is_complex()
    shape = [*port.shape, 2] if paired else port.shape
    if len(shape) != len(port.feature.shape):
        try:
            tensor = tensor.reshape([size if isinstance(size, int) else -1 for size in shape])
        except RuntimeError:
            raise RefusedError(
                f"the output {port.name!r} has shape {list(tensor.shape)}, not {format_shape(shape)}"
            ) from None
    if paired:
        tensor = torch.view_as_complex(tensor.to(dtype.to_real()).contiguous())
    return tensor.to(dtype)
