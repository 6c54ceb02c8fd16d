"""The emulator as a `Runtime`."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from packhouse_shared.errors import InputError
from packhouse_shared.interface import INTERFACE_KEY, Feature, Interface, Method, Port
from packhouse_shared.manifest import Level
from packhouse_shared.readers.mil import read_model, rules
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.mil.executor import Executor
from packhouse_workers.mil.hazards import SumWatcher


class Emulated:
    level: Level = "emulated"

    def __init__(self, path: Path) -> None:
        model = read_model(path)
        self.interface = read_interface(model, path)
        self._executor = Executor(model)
        self._sums = SumWatcher()
        self._states: dict[str | None, Any] = {}

    def run(self, method: Method, features: Tensors) -> Tensors:
        if method.function not in self._states:
            self._states[method.function] = self._executor.new_state(method.function)
        return self._executor.run(
            features, method.function, state=self._states[method.function], observer=self._sums
        )

    def reset(self) -> None:
        self._states.clear()

    def warnings(self) -> list[str]:
        return list(self._sums.findings)

    def device_rules(self) -> list[rules.Finding]:
        return rules.check(self._executor.model)


def read_interface(model: Any, path: Path) -> Interface:
    if INTERFACE_KEY in model.metadata:
        try:
            return Interface.model_validate_json(model.metadata[INTERFACE_KEY])
        except ValidationError:
            raise InputError(f"{path}: its {INTERFACE_KEY} metadata is damaged") from None

    def port(own: Any) -> Port:
        # Arrays hold neither unsigned 16-bit integers nor labels: a classifier's label is given as its index.
        dtype = (
            own.dtype
            if own.dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "uint8", "bool")
            else None
        )
        fallback = "float32" if "dict" in own.dtype else "int64"
        feature = Feature(name=own.name, dtype=dtype or fallback, shape=own.shape)
        return Port(**dict(feature), feature=feature)

    names = sorted(model.functions, key=lambda name: name != model.default_function)
    return Interface(
        methods=[
            Method(
                name=name,
                function=name,
                inputs=[port(each) for each in model.function(name).inputs],
                outputs=[port(each) for each in model.function(name).outputs],
            )
            for name in names
        ]
    )
