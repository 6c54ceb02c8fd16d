"""Turns a callable's signature and example arguments into named tensor inputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch
from torch.utils import _pytree as pytree

from packhouse_workers.ir.tensors import Tensors, distinct_names
from packhouse_workers.sources.model import InputSpec, SourceMethod


@dataclass(frozen=True)
class Parameter:
    name: str
    required: bool = True
    positional_only: bool = False


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    if isinstance(function, torch.ScriptMethod):
        arguments = function.schema.arguments[1:]
        return [Parameter(argument.name, not argument.has_default_value()) for argument in arguments]
    return [
        Parameter(name, each.default is each.empty, each.kind is each.POSITIONAL_ONLY)
        for name, each in inspect.signature(function).parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def path_words(path: Sequence[Any]) -> list[str]:
    """The keys, field names and indices along a pytree path."""
    return [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]


def method_from_examples(
    name: str,
    function: Callable[..., Any],
    parameters: list[Parameter],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> SourceMethod:
    """Each tensor among the examples becomes an input, and each number may."""
    positional = [parameter.name for parameter in parameters[: len(args)]]
    positional += [f"input_{index}" for index in range(len(positional), len(args))]
    order = {parameter.name: index for index, parameter in enumerate(parameters)}
    keywords = sorted(kwargs, key=lambda key: order.get(key, len(order)))
    arguments = dict(zip(positional, args, strict=True)) | {key: kwargs[key] for key in keywords}

    leaves, structure = pytree.tree_flatten_with_path(arguments)
    names = distinct_names("_".join(path_words(path)) for path, _ in leaves)
    examples = {each: leaf for each, (_, leaf) in zip(names, leaves, strict=True)}
    absent = [parameter for parameter in parameters if parameter.name not in arguments]

    def call(tensors: Tensors) -> Any:
        values = [tensors.get(each, example) for each, example in examples.items()]
        given = pytree.tree_unflatten(values, structure)
        given |= {each.name: tensors[each.name] for each in absent if each.name in tensors}
        by_position = positional + [
            each.name for each in absent if each.positional_only and each.name in given
        ]
        ordered = [given.pop(key) for key in by_position]
        return function(*ordered, **given)

    inputs, numbers, fixed = [], [], {}
    for each, example in examples.items():
        if isinstance(example, torch.Tensor):
            inputs.append(
                InputSpec(each, example.dtype, [*example.shape], example=example.detach().contiguous())
            )
        elif number := _number_input(each, example):
            numbers.append(number)
        elif example is not None:
            fixed[each] = example
    return SourceMethod(
        name,
        call,
        inputs + [InputSpec(each.name) for each in absent if each.required],
        optional=[InputSpec(each.name) for each in absent if not each.required],
        numbers=numbers,
        fixed=fixed,
        renamable=True,
    )


def _number_input(name: str, value: Any) -> InputSpec | None:
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    if not isinstance(value, Integral):
        return InputSpec(name, torch.float32, [], role="number", example=torch.tensor(float(value)))
    whole = int(value)
    if abs(whole) >= 2**63:
        return None
    # Generated values stay clear of 0, as the model may divide by it.
    span = (1, whole) if whole > 1 else None
    return InputSpec(name, torch.int64, [], role="number", range=span, example=torch.tensor(whole))
