"""Runs a function's operations in order."""

from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.readers.mil import Function, Model
from packhouse_shared.readers.mil.program import Block, Constant, Operand, Operation, TensorType, Variable
from packhouse_workers.mil import ops  # noqa: F401  (fills the registry)
from packhouse_workers.mil.checks import (
    blamed_on,
    check_results,
    check_runnable,
    checked_inputs,
    default_shape,
)
from packhouse_workers.mil.constants import Constants
from packhouse_workers.mil.ops.state import Cell
from packhouse_workers.mil.precision import Precision
from packhouse_workers.mil.registry import OPERATORS, Call
from packhouse_workers.mil.values import TORCH_TYPES

State = dict[str, Tensor]
# Called after each operation but constants, with its arguments by parameter and its results by name.
Observer = Callable[[Operation, dict[str, Any], dict[str, Any]], None]

_REARRANGING = {
    "expand_dims",
    "reshape",
    "slice_by_index",
    "slice_by_size",
    "slice_update",
    "split",
    "squeeze",
    "transpose",
}


class Executor:
    """Computes in float32 and rounds each result to its declared type.

    `exact` skips the rounding of floats. `as_fp16` rounds fp32 tensors as if they were fp16, which predicts
    what converting an fp32 program would lose. The operations in `keep_fp32`, by their own name or a
    result's, round neither what they take nor what they give; it may be reassigned between runs.
    """

    def __init__(
        self,
        model: Model,
        *,
        exact: bool = False,
        keep_fp32: Collection[str] | None = None,
        as_fp16: bool = False,
    ) -> None:
        check_runnable(model)
        self.model = model
        self.keep_fp32 = keep_fp32 or frozenset()
        self._exact = exact
        self._as_fp16 = as_fp16
        self._constants = Constants(model)
        self._last_uses: dict[Block, list[list[Variable]]] = {}

    def new_state(self, function: str | None = None) -> State:
        """Zeros, as Core ML starts with. Functions may share a state that has the names they need."""
        return {each.name: torch.zeros(default_shape(each)) for each in self.model.function(function).states}

    def run(
        self,
        inputs: Mapping[str, Tensor],
        function: str | None = None,
        *,
        state: State | None = None,
        observer: Observer | None = None,
    ) -> dict[str, Tensor]:
        """Updates `state`. Floats come back as float32. A classifier gives its top index and its scores."""
        chosen = self.model.function(function)
        state = self.new_state(function) if state is None else state
        given: dict[str, Any] = checked_inputs(chosen, inputs)
        for feature in chosen.states:
            if feature.name not in state:
                raise InputError(f"the state lacks {feature.name}")
            given[feature.name] = Cell(state, feature.name)
        precision = Precision(self._exact, self._as_fp16, frozenset(self.keep_fp32))
        run = _Run(chosen, self._constants, precision, self._last_uses, observer)
        with torch.no_grad():
            arguments = [precision.enter(given[each.name], each) for each in chosen.block.inputs]
            results = run.block(chosen.block, arguments)
        by_name = {
            variable.name: _returned(value, variable)
            for variable, value in zip(chosen.block.outputs, results, strict=True)
        }
        return {feature.name: by_name[feature.name] for feature in chosen.outputs}


def _returned(value: Any, variable: Variable) -> Tensor:
    if not isinstance(value, Tensor):
        raise RefusedError(f"the output {variable.name} is not a tensor")
    dtype = value.dtype
    if isinstance(variable.type, TensorType) and not value.is_floating_point():
        dtype = TORCH_TYPES.get(variable.type.dtype, dtype)
    # A copy, since the value may be a view of an input or a weight.
    return value.to(dtype, copy=True, memory_format=torch.contiguous_format)


class _Run:
    def __init__(
        self,
        function: Function,
        constants: Constants,
        precision: Precision,
        last_uses: dict[Block, list[list[Variable]]],
        observer: Observer | None,
    ) -> None:
        self._opset = function.opset
        self._constants = constants
        self._precision = precision
        self._last_uses = last_uses
        self._observer = observer
        self._values: dict[Operand, Any] = {}

    def block(self, block: Block, arguments: list[Any]) -> list[Any]:
        if block not in self._last_uses:
            self._last_uses[block] = block.last_uses()
        self._values.update(zip(block.inputs, arguments, strict=True))
        for operation, finished in zip(block.operations, self._last_uses[block], strict=True):
            if not operation.is_constant:
                self._step(
                    operation, operation.type == "slice_update" and self._may_overwrite(operation, block)
                )
            for variable in finished:
                self._values.pop(variable, None)
        return [self._value(variable, self._precision.rounds_outputs) for variable in block.outputs]

    def _may_overwrite(self, update: Operation, block: Block) -> bool:
        """Whether it updates a state that it is written back to at once, and that nothing else holds."""
        at, source = block.operations.index(update), update.inputs["x"][0]
        write = next((each for each in islice(block.operations, at + 1, None) if not each.is_constant), None)
        if not write or write.type != "write_state" or write.inputs["data"] != list(update.outputs):
            return False
        cell = self._values.get(write.inputs["input"][0])
        if not isinstance(cell, Cell) or source not in self._last_uses[block][at]:
            return False
        held = cell.state[cell.name]
        storage = held.untyped_storage().data_ptr()
        holders = [
            variable
            for variable, value in self._values.items()
            for each in (value if isinstance(value, list | tuple) else [value])
            if isinstance(each, Tensor) and each.untyped_storage().data_ptr() == storage
        ]
        return holders == [source] and self._values[source] is held and source not in update.inputs["update"]

    def _step(self, operation: Operation, overwrites: bool) -> None:
        operator, rounded = OPERATORS[operation.type], self._precision.rounds(operation)
        with blamed_on(operation):
            arguments = operator.arguments(
                {
                    name: [self._value(each, rounded) for each in values]
                    for name, values in operation.inputs.items()
                }
            )
            results = operator.apply(arguments, Call(operation, self._opset, self.block, overwrites))
            check_results(operation, results)
            for variable, value in zip(operation.outputs, results, strict=False):
                stored = rounded and _is_rearranged(operation, variable)
                self._values[variable] = (
                    value if stored else self._precision.result(value, variable, rounded=rounded)
                )
        if self._observer:
            self._observer(
                operation, arguments, {each.name: self._values[each] for each in operation.outputs}
            )

    def _value(self, operand: Operand, rounded: bool) -> Any:
        if isinstance(operand, Constant) or operand in self._constants:
            return self._constants.get(operand, self._precision, rounded=rounded)
        return self._precision.operand(self._values[operand], operand, rounded=rounded)


def _is_rearranged(operation: Operation, result: Variable) -> bool:
    """Then the result needs no rounding, and can stay a view of the operand."""
    if operation.type == "read_state":
        return isinstance(result.type, TensorType) and result.type.dtype == "fp16"
    if operation.type not in _REARRANGING:
        return False
    given, declared = operation.inputs["x"][0].type, result.type
    return (
        isinstance(given, TensorType) and isinstance(declared, TensorType) and given.dtype == declared.dtype
    )
