"""Runs a .ptl file in PyTorch's lite interpreter."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.jit.mobile import _load_for_lite_interpreter

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Method
from packhouse_shared.manifest import Level
from packhouse_shared.readers.ptl_module import read_ptl
from packhouse_shared.readers.stored_interface import parse_interface
from packhouse_workers.ir.tensors import Tensors

_NUMBERS = {"int": int, "float": float, "bool": bool}


def use_phone_kernels() -> None:
    """As far as this machine has them: QNNPACK for int8, and no oneDNN."""
    if "qnnpack" in torch.backends.quantized.supported_engines:
        torch.backends.quantized.engine = "qnnpack"
    torch.backends.mkldnn.set_flags(False, _fp32_precision=None)


def load(path: Path) -> "LiteRuntime":
    return LiteRuntime(path)


class LiteRuntime:
    level: Level = "host"

    def __init__(self, path: Path) -> None:
        contents = read_ptl(path)
        interface = parse_interface(contents.extra_files.get(INTERFACE_KEY), path)
        if interface is None:
            raise InputError(
                f"{path}: a .ptl stores no shapes or types of its own, so only one that packhouse built "
                "can be run; build this one with `source: {file: ...}` and its `inputs`"
            )
        self.interface = interface
        self._path = path
        # The top module's functions come first.
        self._arguments = {
            each.qualified_name.rpartition(".")[2]: each.arguments for each in contents.functions[::-1]
        }
        use_phone_kernels()
        self._module = self._load()
        self._has_run = False

    def _load(self) -> Any:
        with _refusing("load"):
            return _load_for_lite_interpreter(self._path)

    def run(self, method: Method, features: Tensors) -> Tensors:
        name = method.function or method.name
        arguments: list[Any] = [features[port.feature.name] for port in method.inputs if port.feature]
        for index, (_, kind) in enumerate(self._arguments.get(name, [])[: len(arguments)]):
            if number := _NUMBERS.get(kind.removeprefix("Optional[").removesuffix("]")):
                arguments[index] = number(arguments[index])
        self._has_run = True
        with _refusing(f"run {name} of"):
            leaves = list(_leaves(self._module.run_method(name, *arguments)))
        names = [port.feature.name for port in method.outputs if port.feature]
        if len(leaves) != len(names):
            raise RefusedError(f"{name} gave {len(leaves)} outputs, not {len(names)}")
        return dict(zip(names, leaves, strict=True))

    def reset(self) -> None:
        if self._has_run and any(method.state for method in self.interface.methods):
            self._module = self._load()
            self._has_run = False

    def warnings(self) -> list[str]:
        return []


@contextmanager
def _refusing(action: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError, ValueError, torch.jit.Error) as error:
        reason = str(error).strip().split("\n")[0]
        raise RefusedError(f"the lite interpreter can't {action} the package: {reason}") from None


def _leaves(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value.clone()
    elif isinstance(value, bool | int | float):
        yield torch.full((), value)
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(each)


def load_bare(path: Path) -> object:
    return _load_for_lite_interpreter(path)
