"""Runs a function's operations in order."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.readers.mil import Function, Model
from packhouse_shared.readers.mil.program import Block, Constant, Operand, Operation, TensorType, Variable
from packhouse_workers.mil import ops  # noqa: F401  (fills the registry)
from packhouse_workers.mil.checks import check_runnable, check_shape, checked_inputs, default_shape
from packhouse_workers.mil.ops.state import Cell
from packhouse_workers.mil.precision import Precision
from packhouse_workers.mil.registry import OPERATORS, Call
from packhouse_workers.mil.values import TORCH_TYPES, load

State = dict[str, Tensor]
# Called after each operation but constants, with its arguments by parameter and its results by name.
Observer = Callable[[Operation, dict[str, Any], dict[str, Any]], None]

_FAULTS = (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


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
        self._constants = _Constants(model)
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


def _apply(
    operation: Operation, operands: dict[str, list[Any]], call: Call
) -> tuple[dict[str, Any], tuple[Any, ...]]:
    operator = OPERATORS[operation.type]
    try:
        arguments = operator.arguments(operands)
        results = operator.apply(arguments, call)
        if len(results) < len(operation.outputs):
            raise ValueError(f"it gives {len(results)} results, not {len(operation.outputs)}")
        for value, variable in zip(results, operation.outputs, strict=False):
            if isinstance(variable.type, TensorType) and isinstance(value, Tensor):
                check_shape(value, variable.type)
    except _FAULTS as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise RefusedError(f"the operation {operation.label} failed: {reason}") from error
    return arguments, results


class _Constants:
    """Reads and expands each weight when it is first used, and keeps only the expanded form."""

    def __init__(self, model: Model) -> None:
        self._weights = model.weights
        self.sources = {
            variable: (operation, function.opset)
            for function in model.functions.values()
            for operation in function.block.walk()
            if operation.is_constant
            for variable in operation.outputs
        }
        self._ready: dict[object, Any] = {}

    def get(self, operand: Operand, precision: Precision, *, rounded: bool) -> Any:
        key = (self._identity(operand), rounded)
        if key not in self._ready:
            self._ready[key] = precision.constant(self._expand(operand), operand.type, rounded=rounded)
        return self._ready[key]

    def _identity(self, operand: Operand) -> object:
        """Functions that share a weight in the file share it in memory."""
        if isinstance(operand, Constant):
            return operand if isinstance(operand.data, list) else (operand.type, operand.data)
        operation, _ = self.sources[operand]
        if len(operation.outputs) > 1 or any(isinstance(each, Variable) for each in operation.operands()):
            return operand
        return (operation.type, operand.type, *operation.inputs, *map(self._identity, operation.operands()))

    def _expand(self, operand: Operand, depth: int = 0) -> Any:
        if isinstance(operand, Constant):
            return load(operand, self._weights)
        if operand not in self.sources or depth > 4:
            raise RefusedError(
                f"a compressed weight is made from {operand.name}, which is not a plain constant"
            )
        operation, opset = self.sources[operand]
        operands = {
            name: [self._expand(each, depth + 1) for each in values]
            for name, values in operation.inputs.items()
        }
        _, results = _apply(operation, operands, Call(operation, opset, lambda *_: []))
        return results[operation.outputs.index(operand)]


class _Run:
    def __init__(
        self,
        function: Function,
        constants: _Constants,
        precision: Precision,
        last_uses: dict[Block, list[list[Variable]]],
        observer: Observer | None,
    ) -> None:
        self._opset = function.opset
        self._constants = constants
        self._precision = precision
        self._last_uses = last_uses
        self._observer = observer
        self._values: dict[Variable, Any] = {}

    def block(self, block: Block, arguments: list[Any]) -> list[Any]:
        if block not in self._last_uses:
            self._last_uses[block] = block.last_uses()
        self._values.update(zip(block.inputs, arguments, strict=True))
        for operation, finished in zip(block.operations, self._last_uses[block], strict=True):
            if not operation.is_constant:
                self._step(operation)
            for variable in finished:
                self._values.pop(variable, None)
        return [self._value(variable, self._precision.rounds_outputs) for variable in block.outputs]

    def _step(self, operation: Operation) -> None:
        rounded = self._precision.rounds(operation)
        operands = {
            name: [self._value(each, rounded) for each in values] for name, values in operation.inputs.items()
        }
        arguments, results = _apply(operation, operands, Call(operation, self._opset, self.block))
        for variable, value in zip(operation.outputs, results, strict=False):
            self._values[variable] = self._precision.result(value, variable, rounded=rounded)
        if self._observer:
            self._observer(
                operation, arguments, {each.name: self._values[each] for each in operation.outputs}
            )

    def _value(self, operand: Operand, rounded: bool) -> Any:
        if isinstance(operand, Constant) or operand in self._constants.sources:
            return self._constants.get(operand, self._precision, rounded=rounded)
        return self._precision.operand(self._values[operand], operand, rounded=rounded)
