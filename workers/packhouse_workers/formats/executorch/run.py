"""Runs a saved .pte in ExecuTorch's own runtime."""

from pathlib import Path
from typing import Any

import torch
from executorch import runtime as executorch
from pydantic import ValidationError

import packhouse_workers.formats.executorch.kernels  # noqa: F401
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Feature, Interface, Method
from packhouse_shared.manifest import Level
from packhouse_shared.readers.pte import describe_pte, read_pte
from packhouse_shared.readers.pte_coreml import CORE_ML
from packhouse_shared.readers.pte_program import Program
from packhouse_shared.readers.stored_interface import parse_interface
from packhouse_workers.formats.executorch.embedded import Embedded
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.verify.runtime import Runtime, same_ports


class Host:
    level: Level = "host"

    def __init__(self, path: Path, program: Program, interface: Interface) -> None:
        self._path = path
        self.interface = interface
        runtime = executorch.Runtime.get()
        missing = set(program.backends) - set(runtime.backend_registry.registered_backend_names)
        missing |= set(program.operators) - runtime.operator_registry.operator_names
        if missing:
            raise RefusedError(f"ExecuTorch's runtime on this machine lacks {', '.join(sorted(missing))}")
        self._program: Any = None
        self._runner: Any = None
        self._methods: dict[str, Any] = {}

    def run(self, method: Method, features: Tensors) -> Tensors:
        inputs = [features[port.feature.name] for port in method.inputs if port.feature]
        try:
            if method.name not in self._methods:
                self._program = self._program or executorch.Runtime.get().load_program(self._path)
                self._methods[method.name] = self._program.load_method(method.name)
            results = self._methods[method.name].execute(inputs)
        except RuntimeError as error:
            raise RefusedError(f"ExecuTorch can't run {method.name}: {error}") from None
        names = [port.feature.name for port in method.outputs if port.feature]
        if len(results) != len(names):
            raise RefusedError(f"{method.name} gives {len(results)} outputs, not {len(names)}")
        return {name: torch.as_tensor(result).clone() for name, result in zip(names, results, strict=True)}

    def write_text(self, tokenizer: Path, prompt: str, count: int) -> str:
        from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

        settings, pieces = GenerationConfig(echo=False, max_new_tokens=count, temperature=0), list[str]()
        try:
            self._runner = self._runner or TextLLMRunner(str(self._path), str(tokenizer))
            self._runner.reset()
            self._runner.generate(prompt, settings, pieces.append)
        except (RuntimeError, UnicodeDecodeError) as error:
            raise RefusedError(f"ExecuTorch's TextLLMRunner fails: {error}") from None
        return "".join(pieces)

    def reset(self) -> None:
        self._methods.clear()
        self._program = None

    def warnings(self) -> list[str]:
        return []


def _own_interface(path: Path) -> Interface:
    """For a program that another tool made."""

    def ports(tensors: list[Any]) -> Any:
        return same_ports(Feature(name=each.name, dtype=each.dtype, shape=each.shape) for each in tensors)

    methods = sorted(describe_pte(path).methods, key=lambda method: method.name != "forward")
    try:
        return Interface(
            methods=[Method(name=m.name, inputs=ports(m.inputs), outputs=ports(m.outputs)) for m in methods]
        )
    except ValidationError:
        raise RefusedError(f"{path.name} takes or gives something other than tensors of numbers") from None


def _interface(program: Program, path: Path) -> Interface:
    return parse_interface(program.constant(INTERFACE_KEY), path) or _own_interface(path)


def load(path: Path) -> Runtime:
    program = read_pte(path)
    interface = _interface(program, path)
    return Embedded(program, interface) if CORE_ML in program.backends else Host(path, program, interface)


def load_native(path: Path) -> Runtime | None:
    """A Core ML delegate in ExecuTorch's own backend, which only a Mac has."""
    if CORE_ML not in executorch.Runtime.get().backend_registry.registered_backend_names:
        return None
    program = read_pte(path)
    return Host(path, program, _interface(program, path)) if CORE_ML in program.backends else None


def load_bare(path: Path) -> object:
    program = executorch.Runtime.get().load_program(path)
    return [program.load_method(name) for name in program.method_names]
