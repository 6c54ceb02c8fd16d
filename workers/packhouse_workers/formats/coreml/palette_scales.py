"""Device rule scaled-palette: a palette's scales multiply its layer's result, not its weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var


def operations(block: Any) -> Iterator[Any]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations(inner)


def move_palette_scales(program: Any) -> None:
    for function in program.functions.values():
        for scaling in list(operations(function)):
            if (
                scaling.op_type == "constexpr_blockwise_shift_scale"
                and scaling.data.op.op_type == "constexpr_lut_to_dense"
                and scaling.offset is None
            ):
                _move(scaling)


def _move(scaling: Any) -> None:
    (weight,) = scaling.outputs
    for layer in list(weight.child_ops):
        with layer.enclosing_block, mb.set_before_op(layer):
            if (result := _with_scaled_result(layer, weight)) is not None:
                _replace(layer, result)
                layer.enclosing_block.remove_ops([layer])
    if weight.child_ops:
        with scaling.enclosing_block, mb.set_before_op(scaling):
            _replace(scaling, _with_own_tables(scaling.data.op, scaling.scale.val))


def _replace(operation: Any, new: Var) -> None:
    operation.enclosing_block.replace_uses_of_var_after_op(
        operation, operation.outputs[0], new, no_check_var_types=True, force_replace=True
    )


def _with_scaled_result(layer: Any, weight: Var) -> Var | None:
    """Gives nothing where the scales don't lie along the layer's output channels."""
    kind, scale, palette = layer.op_type, weight.op.scale, weight.op.data
    operands = {name: each for name, each in layer.inputs.items() if each is not weight}
    (place, *others) = layer.inputs.keys() - operands.keys()
    if kind == "gather" and place == "x" and layer.axis.val == 0 and scale.val.size == scale.shape[0]:
        return mb.mul(x=mb.gather(x=palette, **operands), y=mb.gather(x=scale, **operands))
    axes = {("linear", "weight"): 0, ("conv", "weight"): 0, ("conv_transpose", "weight"): 1}
    if kind == "matmul":
        axes[kind, "y"] = -2 if layer.transpose_y.val else -1
    if others or (kind, place) not in axes or scale.val.size != weight.shape[axes[kind, place]]:
        return None
    channels = np.tile(scale.val.flatten(), layer.groups.val if kind == "conv_transpose" else 1)
    shape = (-1, *[1] * (weight.rank - 2 if kind.startswith("conv") else 0))
    bias = operands.pop("bias", None)
    result = mb.mul(x=getattr(mb, kind)(**operands, **{place: palette}), y=channels.reshape(shape))
    return result if bias is None else mb.add(x=result, y=mb.reshape(x=bias, shape=shape))


def _with_own_tables(palette: Any, scale: Any) -> Var:
    """Larger, as each channel has a table, but any operator takes it."""
    tables = palette.lut.val
    for axis, channels in enumerate(scale.shape):
        tables = tables.repeat(max(channels // tables.shape[axis], 1), axis)
    return mb.constexpr_lut_to_dense(indices=palette.indices, lut=tables * scale[..., None, None])
