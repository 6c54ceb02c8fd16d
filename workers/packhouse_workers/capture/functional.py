"""Makes an exported graph functional.

torch does so by tracing the model twice more. Most graphs only overwrite a fresh result here and there, as
`relu_` does, and those are edited in place, to the graph that torch would give.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._export.utils import _check_valid_to_preserve
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from packhouse_workers.ir.nodes import arguments, value

aten = torch.ops.aten
_OUT_OF_PLACE = {
    aten.relu_.default: aten.relu.default,
    aten.hardtanh_.default: aten.hardtanh.default,
    aten.hardswish_.default: aten.hardswish.default,
    aten.silu_.default: aten.silu.default,
    aten.leaky_relu_.default: aten.leaky_relu.default,
    aten.add_.Tensor: aten.add.Tensor,
    aten.mul_.Tensor: aten.mul.Tensor,
}
_RESHAPES = (aten.reshape.default, aten.flatten.using_ints)
_CASTS = (aten.to.dtype, aten.to.device, aten.to.dtype_layout)

Edit = Callable[[], None]


def functional(program: ExportedProgram) -> ExportedProgram:
    edits = [_edit(node) for node in program.graph.nodes]
    is_plain = not program.range_constraints and all(
        spec.kind == OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs
    )
    if not is_plain or None in edits:
        retraced: ExportedProgram = program.run_decompositions({})
        return retraced
    for edit in filter(None, edits):
        edit()
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


def _edit(node: Node) -> Edit | None:
    """None for a node that is left to torch."""
    target = node.target
    if node.op in ("placeholder", "output") or target is operator.getitem:
        return lambda: None
    if not isinstance(target, OpOverload) or target.namespace != "aten":
        return None
    if target in _OUT_OF_PLACE:
        source = node.all_input_nodes[0]
        types = {value(each).dtype for each in node.all_input_nodes}
        is_safe = _is_fresh(source) and len(source.users) == 1 and len(types) == 1
        return (lambda: setattr(node, "target", _OUT_OF_PLACE[target])) if is_safe else None
    if target is aten.batch_norm.default:
        return (lambda: _use_running_statistics(node)) if _is_inference_norm(node) else None
    if target is aten.dropout.default:
        return None if arguments(node)[2] else _becomes(node, aten.clone.default)
    if target is aten.contiguous.default and not node.kwargs:
        return _becomes(node, aten.clone.default, memory_format=torch.contiguous_format)
    if target in _RESHAPES:
        return _becomes(node, aten.reshape.default, list(value(node).shape))
    if target in _CASTS and value(node).device.type == "cpu" and "memory_format" not in node.kwargs:
        if value(node).dtype == value(node.all_input_nodes[0]).dtype:
            return _drops_out(node)
        return _becomes(node, aten._to_copy.default, dtype=value(node).dtype)
    stays = _check_valid_to_preserve(target) if target._can_decompose() else not target._schema.is_mutable
    return (lambda: None) if stays else None


def _becomes(node: Node, target: Any, *rest: Any, **named: Any) -> Edit:
    """The first operand is read late, as an earlier edit may replace it."""

    def edit() -> None:
        node.target, node.args, node.kwargs = target, (node.args[0], *rest), named

    return edit


def _drops_out(node: Node) -> Edit:
    def edit() -> None:
        source = node.all_input_nodes[0]
        # The signature knows an output by its node's name.
        node.replace_all_uses_with(source, lambda user: user.op != "output")
        node.target, node.args, node.kwargs = aten.clone.default, (source,), {}

    return edit


def _is_fresh(node: Node) -> bool:
    """Whether no other tensor shares its memory."""
    if node.target in _OUT_OF_PLACE or node.target is aten.batch_norm.default:
        return True
    return node.target in (aten.conv1d.default, aten.conv2d.default, aten.linear.default, aten.add.Tensor)


def _is_inference_norm(node: Node) -> bool:
    _, _, _, mean, variance, training, *_ = arguments(node)
    return not training and mean is not None and variance is not None and value(node).numel() > 0


def _use_running_statistics(node: Node) -> None:
    x, gain, shift, mean, variance, _, momentum, epsilon, _ = arguments(node)
    with node.graph.inserting_before(node):
        whole = node.graph.call_function(
            aten._native_batch_norm_legit_no_training.default,
            (x, gain, shift, mean, variance, momentum, epsilon),
        )
    unused = [value(mean).new_empty(0) for _ in range(2)]
    whole.meta = node.meta | {"val": (value(node), *unused)}
    node.target, node.args, node.kwargs = operator.getitem, (whole, 0), {}
