"""Finds the operator that a log names, if it is one that may be called."""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from packhouse_shared.bench.arguments import Arguments
from packhouse_shared.errors import RefusedError

# These give a tensor, but also reach outside it.
_NOT_COMPUTATION = {"from_file", "set_", "set", "set_data", "record_stream", "_backward", "retain_grad"}


def _same(*arguments: Any) -> tuple[Any, ...]:
    return arguments


def _size_and_scales(size: Any, input_size: list[int], scales: Any) -> tuple[list[int], list[Any]]:
    if size is None:
        size = [int(length * scale) for length, scale in zip(input_size[2:], scales, strict=True)]
    return size, scales or []


def _nearest_backward(gradient: Any, size: Any, input_size: list[int], scales: Any) -> tuple[Any, ...]:
    size, scales = _size_and_scales(size, input_size, scales)
    return gradient, size, input_size, *scales


def _smooth_backward(
    gradient: Any, size: Any, input_size: list[int], corners: bool, scales: Any
) -> tuple[Any, ...]:
    size, scales = _size_and_scales(size, input_size, scales)
    return gradient, size, input_size, corners, *scales


# Names from earlier releases of torch: today's name, and today's arguments.
_RENAMED: dict[str, tuple[str, Callable[..., tuple[Any, ...]]]] = {
    "aten.sum.SymInt": ("aten.sum.dim_IntList", _same),
    "aten.im2col_backward.default": ("aten.col2im.default", _same),
    "aten.col2im_backward.default": ("aten.im2col.default", _same),
    **{
        f"aten.upsample_{kind}_backward.vec": (f"aten.upsample_{kind}_backward.default", adapt)
        for adapt, kinds in (
            (_nearest_backward, ("nearest1d", "nearest2d", "nearest3d")),
            (_smooth_backward, ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
        )
        for kind in kinds
    },
}


def resolve(name: str, arguments: Arguments) -> tuple[OpOverload, Arguments]:
    if name in _RENAMED:
        name, adapt = _RENAMED[name]
        arguments = Arguments(adapt(*arguments.positional), arguments.named)
    elif name.endswith(".SymInt"):
        name = name.removesuffix("SymInt") + "default"
    space, short, overload = name.split(".")
    if space != "aten":
        raise RefusedError(f"{name} is not a tensor operator; only aten operators are called")
    qualified = f"aten::{short}" + ("" if overload == "default" else f".{overload}")
    # Asked first, so that a log can't name a TorchScript builtin or some other attribute.
    if not torch._C._dispatch_has_kernel(qualified):
        raise RefusedError(f"torch {torch.__version__} has no tensor operator {name}")
    operator: OpOverload = getattr(getattr(torch.ops.aten, short), overload)
    values = (*operator._schema.arguments, *operator._schema.returns)
    if short in _NOT_COMPUTATION or not any("Tensor" in str(value.type) for value in values):
        raise RefusedError(f"{name} does not compute with tensors, and is never called")
    return operator, arguments


def bind(operator: OpOverload, arguments: Arguments) -> dict[str, Any]:
    """The arguments that were given, by the names in the operator's schema."""
    names = [argument.name for argument in operator._schema.arguments if not argument.kwarg_only]
    if len(arguments.positional) > len(names):
        raise RefusedError(f"too many arguments for {operator._schema}")
    return dict(zip(names, arguments.positional, strict=False)) | arguments.named


def written_arguments(operator: OpOverload) -> list[str]:
    return [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]
