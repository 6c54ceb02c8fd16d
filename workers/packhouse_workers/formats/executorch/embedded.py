"""Runs a .pte whose methods are whole Core ML delegates, by running the programs that it embeds."""

import json
import tempfile
from pathlib import Path

from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Interface, Method
from packhouse_shared.manifest import Level
from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.rules import Finding
from packhouse_shared.readers.pte_coreml import unpack
from packhouse_shared.readers.pte_program import Program
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.mil.runtime import Emulated

MODEL = "model.mlpackage"
METADATA = "metadata.json"


class Embedded:
    level: Level = "emulated"

    def __init__(self, program: Program, interface: Interface) -> None:
        self.interface = interface
        self._work = tempfile.TemporaryDirectory()
        self._models: dict[str, tuple[Emulated, list[str], list[str]]] = {}
        for number, method in enumerate(program.methods):
            if method.constants is not None:
                continue
            if method.kernel_calls or [each.calls for each in method.delegates] != [1]:
                raise RefusedError(
                    f"{method.name} mixes Core ML with other steps, so only a Mac or a phone can run it"
                )
            folder = Path(self._work.name, str(number))
            try:
                unpack(method.delegates[0].payload, folder)
                described = next(folder.rglob(METADATA))
                names = json.loads(described.read_bytes())
                self._models[method.name] = (
                    Emulated(described.with_name(MODEL)),
                    names["inputNames"],
                    names["outputNames"],
                )
            except (DamagedError, StopIteration, ValueError, KeyError):
                raise RefusedError(f"the Core ML delegate of {method.name} is damaged") from None

    def run(self, method: Method, features: Tensors) -> Tensors:
        """The delegate matches tensors to Core ML's features by their order, as its metadata lists them."""
        model, inputs, outputs = self._models[method.name]
        given = [features[port.feature.name] for port in method.inputs if port.feature]
        results = model.run(model.interface.methods[0], dict(zip(inputs, given, strict=True)))
        names = [port.feature.name for port in method.outputs if port.feature]
        return {name: results[output] for name, output in zip(names, outputs, strict=True)}

    def reset(self) -> None:
        for model, _, _ in self._models.values():
            model.reset()

    def warnings(self) -> list[str]:
        return [warning for model, _, _ in self._models.values() for warning in model.warnings()]

    def device_rules(self) -> list[Finding]:
        return [finding for model, _, _ in self._models.values() for finding in model.device_rules()]
