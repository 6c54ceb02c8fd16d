"""Operators are plain functions. Their parameters have MIL's names, and annotations say how each arrives."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeVar

from torch import Tensor

from packhouse_shared.readers.mil.program import Block, Operation, TensorType

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """For an operator that needs more than its operands: it takes a parameter named `call`."""

    operation: Operation
    opset: int
    run_block: Callable[[Block, list[Any]], list[Any]]
    # Nothing else needs `x`, so a large cache can be updated where it is.
    may_overwrite: bool = False

    def declared_shape(self) -> tuple[int | None, ...] | None:
        type_ = self.operation.outputs[0].type
        return type_.shape if isinstance(type_, TensorType) else None


def _listed(kind: type) -> Callable[[list[Any]], list[Any]]:
    return lambda values: [kind(item) for value in values for item in value.flatten().tolist()]


def _tensor(values: list[Any]) -> Tensor:
    if len(values) != 1 or not isinstance(values[0], Tensor):
        raise TypeError("expected one tensor")
    return values[0]


_CONVERTERS: dict[Any, Callable[[list[Any]], Any]] = {
    Tensor: _tensor,
    int: lambda values: int(_tensor(values)),
    float: lambda values: float(_tensor(values)),
    bool: lambda values: bool(_tensor(values)),
    str: lambda values: str(values[0]),
    list[int]: _listed(int),
    list[bool]: _listed(bool),
    list[Tensor]: list,
    list[Any]: list,
}
_CONVERTERS |= {kind | None: convert for kind, convert in _CONVERTERS.items()}


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = dict(inspect.signature(function).parameters)
        self._takes_call = parameters.pop("call", None) is not None
        self._converters = {
            name: _CONVERTERS.get(parameter.annotation, itemgetter(0))
            for name, parameter in parameters.items()
        }
        self._required = {
            name for name, each in parameters.items() if each.default is inspect.Parameter.empty
        }

    def mismatch(self, operation: Operation) -> str | None:
        """A parameter that we would ignore could change the result, so it is as bad as a missing operator."""
        if unknown := operation.inputs.keys() - self._converters.keys():
            return f"its parameter {', '.join(sorted(unknown))} is not supported"
        if absent := self._required - {name for name, operands in operation.inputs.items() if operands}:
            return f"it lacks its parameter {', '.join(sorted(absent))}"
        return None

    def arguments(self, operands: dict[str, list[Any]]) -> dict[str, Any]:
        return {name: self._converters[name](values) for name, values in operands.items()}

    def apply(self, arguments: dict[str, Any], call: Call) -> tuple[Any, ...]:
        """An operator with several results, or none, returns a tuple."""
        result = self.function(call=call, **arguments) if self._takes_call else self.function(**arguments)
        return result if isinstance(result, tuple) else (result,)


OPERATORS: dict[str, Operator] = {}


def operator(function: F) -> F:
    register(function.__name__, function)
    return function


def register(name: str, function: Callable[..., Any]) -> None:
    OPERATORS[name] = Operator(function)
