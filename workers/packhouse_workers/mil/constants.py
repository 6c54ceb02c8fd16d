"""Reads and expands each weight when it is used. Only a small model's are kept for the next run."""

from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import RefusedError
from packhouse_shared.readers.mil import Model
from packhouse_shared.readers.mil.program import Constant, Operand, Variable
from packhouse_workers.mil.checks import blamed_on, check_results
from packhouse_workers.mil.precision import Precision
from packhouse_workers.mil.registry import OPERATORS, Call
from packhouse_workers.mil.values import load

# Quantized tables of a sparse palette, the most that Core ML stacks, are three deep.
_MAX_DEPTH = 4
_PIECE = 2**18
_MOST_BYTES_KEPT = 600_000_000


class Constants:
    def __init__(self, model: Model) -> None:
        self._weights = model.weights
        self._sources = {
            variable: (operation, function.opset)
            for function in model.functions.values()
            for operation in function.block.walk()
            if operation.is_constant
            for variable in operation.outputs
        }
        self._identities: dict[Operand, object] = {}
        self._ready: dict[object, Any] = {}
        self._room = _MOST_BYTES_KEPT

    def __contains__(self, operand: Operand) -> bool:
        return isinstance(operand, Constant) or operand in self._sources

    def get(self, operand: Operand, precision: Precision, *, rounded: bool) -> Any:
        if operand not in self._identities:
            self._identities[operand] = self._identity(operand)
        key = (self._identities[operand], rounded)
        if key in self._ready:
            return self._ready[key]
        value = self._expand(operand)
        if isinstance(value, Tensor) and value.dtype == torch.float32 and value.numel() > _PIECE:
            # In place, as whole copies of a large weight cost more than the arithmetic.
            for piece in (value := value.contiguous()).view(-1).chunk(value.numel() // _PIECE):
                piece.copy_(precision.constant(piece, operand.type, rounded=rounded))
        else:
            value = precision.constant(value, operand.type, rounded=rounded)
        if (size := getattr(value, "nbytes", 0)) <= self._room:
            self._ready[key], self._room = value, self._room - size
        return value

    def _identity(self, operand: Operand) -> object:
        """Functions that share a weight in the file share it in memory."""
        if isinstance(operand, Constant):
            return repr((operand.type, operand.data))
        operation, _ = self._sources[operand]
        if len(operation.outputs) > 1 or any(isinstance(each, Variable) for each in operation.operands()):
            return operand
        return repr(
            (operation.type, operand.type, *operation.inputs, *map(self._identity, operation.operands()))
        )

    def _expand(self, operand: Operand, depth: int = 0) -> Any:
        if isinstance(operand, Constant):
            return load(operand, self._weights)
        if operand not in self._sources or depth > _MAX_DEPTH:
            raise RefusedError(f"a compressed weight is made from {operand.name}, which is not a constant")
        operation, opset = self._sources[operand]
        operator = OPERATORS[operation.type]
        with blamed_on(operation):
            operands = {
                name: [self._expand(each, depth + 1) for each in values]
                for name, values in operation.inputs.items()
            }
            results = operator.apply(operator.arguments(operands), Call(operation, opset, lambda *_: []))
            check_results(operation, results)
        return results[operation.outputs.index(operand)]
