"""Where TorchScript says a thing differently from an exported graph, or older runtimes know an older name."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from packhouse_shared.readers.scalar_types import SCALAR_TYPES

aten = torch.ops.aten

# Assertions about what export assumed. The package's interface says the same.
CHECKS = {
    aten._assert_tensor_metadata.default,
    aten._assert_scalar.default,
    aten._assert_async.msg,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}

ENUMS = {f"torch.{kind.name}": code for code, kind in SCALAR_TYPES.items()} | {
    "torch.strided": 0,
    "torch.sparse_coo": 1,
    "torch.contiguous_format": 0,
    "torch.preserve_format": 1,
    "torch.channels_last": 2,
    "torch.channels_last_3d": 3,
}

# Given a node and its arguments as text: an expression, one in a list for the first of several results,
# or None to call the operator as it is.
Spelling = Callable[..., str | list[str] | None]


def _template(text: str) -> Spelling:
    return lambda _, *arguments: text.format(*arguments)


def _batch_norm(node: Node, *arguments: str) -> list[str] | None:
    """Freezing folds this form into the convolution before it."""
    if any(user.args[1] != 0 for user in node.users):
        return None
    *tensors, momentum, epsilon = arguments
    return [f"torch.batch_norm({', '.join(tensors)}, False, {momentum}, {epsilon}, False)"]


_INFIX = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.floordiv: "//",
    operator.mod: "%", operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.le: "<=",
    operator.gt: ">", operator.ge: ">=", operator.and_: "&", operator.or_: "|",
}  # fmt: skip
_TEMPLATES: dict[Any, str] = {function: f"{{}} {sign} {{}}" for function, sign in _INFIX.items()} | {
    operator.getitem: "{}[{}]",
    operator.neg: "-{}",
    operator.pos: "{}",
    math.ceil: "int(torch.ops.aten.ceil({}))",
    math.floor: "int(torch.ops.aten.floor({}))",
    math.trunc: "int({})",
    torch.sym_int: "int({})",
    torch.sym_float: "float({})",
    torch.sym_max: "max({}, {})",
    torch.sym_min: "min({}, {})",
    torch.sym_not: "not {}",
    torch.sym_ite: "{1} if {0} else {2}",
    torch.sym_sqrt: "torch.ops.aten.sqrt({})",
    aten.sym_size.int: "{}.size({})",
    aten.sym_stride.int: "{}.stride({})",
    aten.sym_numel.default: "{}.numel()",
    aten.sym_storage_offset.default: "{}.storage_offset()",
    aten.lift_fresh_copy.default: "{}.clone()",
    aten.alias.default: "{}",
    aten.detach.default: "{}",
    # Export chose these for the strides that it saw, and a phone's kernels may give others.
    aten.view.default: "{}.reshape({})",
    aten._unsafe_view.default: "{}.reshape({})",
}


def _power(node: Node, base: str, exponent: str) -> str:
    """TorchScript's power of two integers is a float."""
    return (
        f"int({base} ** {exponent})"
        if isinstance(node.meta["val"], torch.SymInt)
        else f"{base} ** {exponent}"
    )


def _item(node: Node, tensor: str) -> str:
    kinds = {torch.SymInt: "int", torch.SymBool: "bool"}
    return f"{kinds.get(type(node.meta['val']), 'float')}({tensor})"


SPELLINGS: dict[Any, Spelling] = {target: _template(text) for target, text in _TEMPLATES.items()} | {
    operator.pow: _power,
    aten.item.default: _item,
    aten._local_scalar_dense.default: _item,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
}
