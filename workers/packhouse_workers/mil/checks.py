"""What is refused before a run, and what each input and result must look like."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import Cause, InputError, RefusedError
from packhouse_shared.interface import admits, format_shape
from packhouse_shared.readers.mil import Feature, Function, Model
from packhouse_shared.readers.mil.program import Operation, TensorType, Variable, tensor_of
from packhouse_workers.mil.registry import OPERATORS

MAX_RANK = 5
MAX_ELEMENTS = 2**31 - 1  # MIL's sizes and indices are 32-bit
_FAULTS = (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


def check_runnable(model: Model) -> None:
    places: dict[tuple[str, str], list[str]] = {}
    for function in model.functions.values():
        for variable in filter(_is_not_numeric, function.block.inputs):
            places.setdefault(("input", "only numbers can be given"), []).append(variable.name)
        for variable in filter(_exceeds_rank, function.block.inputs):
            places.setdefault(("input", f"Core ML allows {MAX_RANK} dimensions"), []).append(variable.name)
        for operation in function.block.walk():
            operator = OPERATORS.get(operation.type)
            problem = operator.mismatch(operation) if operator else "the emulator lacks this operator"
            # A weight may have more, as the tables of a palettized convolution do.
            if not problem and not operation.is_constant and any(map(_exceeds_rank, operation.outputs)):
                problem = f"its result has more than the {MAX_RANK} dimensions that Core ML allows"
            if problem:
                places.setdefault((operation.type, problem), []).append(operation.name)
    causes = [
        Cause(f"{kind}: {problem} (at {names[0]}{_others(len(names) - 1)})", operator=kind)
        for (kind, problem), names in places.items()
    ]
    if causes:
        raise RefusedError(f"{model.name} can't be run", causes)


def _others(count: int) -> str:
    return f" and {count} more" if count else ""


def _is_not_numeric(variable: Variable) -> bool:
    tensor = tensor_of(variable.type)
    return tensor is None or tensor.dtype == "string"


def _exceeds_rank(variable: Variable) -> bool:
    tensor = tensor_of(variable.type)
    return tensor is not None and len(tensor.shape or ()) > MAX_RANK


def checked_inputs(function: Function, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = [feature.name for feature in function.inputs]
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"{function.name} has no input {', '.join(unknown)}; it takes {', '.join(names)}")
    values = {feature.name: _checked(feature, given.get(feature.name)) for feature in function.inputs}
    listed = function.listed_inputs
    shapes = tuple(list(values[each.name].shape) for each in listed)
    if listed and shapes not in zip(*(each.enumerated_shapes for each in listed), strict=False):
        found = " and ".join(f"{each.name} of {shape}" for each, shape in zip(listed, shapes, strict=True))
        raise InputError(f"the inputs {found} don't go together: Core ML pairs their listed shapes by index")
    return values


def _checked(feature: Feature, value: Tensor | None) -> Tensor:
    if value is None:
        if feature.default_value is None:
            raise InputError(f"the input {feature.name} is missing")
        return torch.full(default_shape(feature), feature.default_value)
    shape = list(value.shape)
    if feature.enumerated_shapes and shape not in feature.enumerated_shapes:
        allowed = ", ".join(dict.fromkeys(map(str, feature.enumerated_shapes)))
        raise InputError(f"the input {feature.name} has the shape {shape}, but must be one of {allowed}")
    fits = len(shape) == len(feature.shape) and all(map(admits, feature.shape, shape))
    if not fits and not feature.enumerated_shapes:
        raise InputError(f"the input {feature.name} has the shape {shape}, not {format_shape(feature.shape)}")
    return value.detach()


def default_shape(feature: Feature) -> list[int]:
    return feature.default_shape or [size if isinstance(size, int) else 1 for size in feature.shape]


def check_results(operation: Operation, results: tuple[Any, ...]) -> None:
    if len(results) < len(operation.outputs):
        raise ValueError(f"it gives {len(results)} results, not {len(operation.outputs)}")
    for value, variable in zip(results, operation.outputs, strict=False):
        declared = variable.type
        if not isinstance(declared, TensorType) or not isinstance(value, Tensor) or declared.shape is None:
            continue
        if len(declared.shape) != value.dim() or not all(map(admits, declared.shape, value.shape)):
            raise ValueError(
                f"its result has the shape {list(value.shape)}, but the program declares {declared}"
            )
        if value.numel() > MAX_ELEMENTS:
            raise ValueError(f"its result has {value.numel():,} elements; the limit is {MAX_ELEMENTS:,}")


@contextmanager
def blamed_on(operation: Operation) -> Iterator[None]:
    """A program can ask torch for anything, so whatever torch raises is the program's fault."""
    try:
        yield
    except _FAULTS as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        reason = f"{reason} is not a known mode" if isinstance(error, KeyError) else reason
        raise RefusedError(f"the operation {operation.label} failed: {reason}") from error
