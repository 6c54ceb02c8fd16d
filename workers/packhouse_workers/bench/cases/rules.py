"""For each device rule, a small program that breaks it, so that a Mac can show whether the rule holds."""

import packhouse_workers.formats.coreml.quick_import  # noqa: F401

# isort: split
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, Var, get_new_symbol, types

from packhouse_workers.formats.coreml import package

_CHANNELS = 32
_PICTURE = (1, _CHANNELS, 64, 64)
_RANGE = ct.RangeDim(1, 64, default=64)
_LISTED = [(1, _CHANNELS, size, 64) for size in (64, 32)]
_half = np.float16


@dataclass(frozen=True)
class _Case:
    # Takes a layer's result, and then any other input and the state.
    body: Callable[..., Var]
    shapes: Mapping[str, Any] = field(default_factory=lambda: {"x": _PICTURE})
    state: Sequence[int] = ()


def _weights(*shape: int) -> Any:
    return np.random.default_rng(0).normal(size=shape).astype(_half)


def _layer(x: Var) -> Var:
    """Gives values around ±15, and is enough work for Core ML to leave the CPU."""
    weights = _weights(_CHANNELS, _CHANNELS, 3, 3)
    return mb.conv(x=mb.cast(x=x, dtype="fp16"), weight=weights, pad_type="same")


def _rows(x: Var) -> Var:
    return mb.reshape(x=x, shape=[1, _CHANNELS, -1])


def _remember(x: Var, state: Var, update: Any = None) -> Var:
    before = mb.read_state(input=state)
    added = mb.add(x=before, y=mb.reduce_mean(x=x))
    mb.coreml_update_state(state=state, value=added if update is None else update)
    return mb.add(x=x, y=mb.reduce_mean(x=before))


def _with_other(x: Var, other: Var) -> Var:
    return mb.add(x=x, y=mb.cast(x=mb.reduce_mean(x=other), dtype="fp16"))


def _tiled_sum(x: Var) -> Var:
    mask = mb.cast(x=mb.reduce_max(x=x, axes=[3], keep_dims=True), dtype="int32")
    return mb.reduce_sum(x=mb.cast(x=mb.tile(x=mask, reps=[1, 1, 1, 64]), dtype="fp16"), axes=[2])


def _loop(x: Var) -> Var:
    return mb.while_loop(
        _cond=lambda step, _: mb.less(x=step, y=3),
        _body=lambda step, each: (mb.add(x=step, y=1), mb.tanh(x=each)),
        loop_vars=(mb.const(val=0), x),
    )[1]


def _scaled_palette(x: Var) -> Var:
    indices = (_weights(_CHANNELS, _CHANNELS, 1, 1) > 0).astype(types.np_uint4_dtype)
    palette = mb.constexpr_lut_to_dense(indices=indices, lut=_weights(1, 1, 1, 1, 16, 1))
    # Conversion leaves scales that have an offset where they are.
    scale, offset = _weights(_CHANNELS, 1, 1, 1), np.zeros((_CHANNELS, 1, 1, 1), _half)
    return mb.conv(x=x, weight=mb.constexpr_blockwise_shift_scale(data=palette, scale=scale, offset=offset))


def _five_axis_norm(x: Var) -> Var:
    volume = mb.reshape(x=x, shape=[1, _CHANNELS, 16, 16, 16])
    return mb.batch_norm(x=volume, mean=_weights(_CHANNELS), variance=np.full(_CHANNELS, 9, _half))


def _returned_state(x: Var, state: Var) -> Var:
    total = mb.add(x=mb.read_state(input=state), y=x, name="y")
    mb.coreml_update_state(state=state, value=total)
    return total


def _batched_attention(x: Var) -> Var:
    heads = mb.reshape(x=mb.tanh(x=x), shape=[16, 4, 64, 32])
    scores = mb.add(x=mb.matmul(x=heads, y=heads, transpose_y=True), y=_weights(1, 4, 64, 64))
    mixed = mb.transpose(x=mb.matmul(x=mb.softmax(x=scores), y=heads), perm=[0, 2, 1, 3])
    return mb.linear(x=mb.reshape(x=mixed, shape=[16, 64, 128]), weight=_weights(128, 128))


_FLEXIBLE = {"x": (1, _CHANNELS, _RANGE, 64)}
_CASES = {
    "unpaired-shapes": _Case(
        _with_other,
        {"x": ct.EnumeratedShapes(_LISTED), "other": ct.EnumeratedShapes([(3,), (2,)], default=(2,))},
    ),
    "mixed-flexibility": _Case(_with_other, {"x": ct.EnumeratedShapes(_LISTED), "other": (_RANGE,)}),
    "select-broadcast": _Case(
        lambda x: mb.select(cond=mb.less(x=x, y=_half(0)), a=np.array([-9], np.float16), b=x), _FLEXIBLE
    ),
    "tiled-integer-sum": _Case(_tiled_sum, _FLEXIBLE),
    "grouped-dilation": _Case(
        lambda x: mb.conv(x=_rows(x), weight=_weights(2, _CHANNELS // 2, 3), groups=2, dilations=[2])
    ),
    "wide-padding": _Case(lambda x: mb.pad(x=x, pad=[70, 0], mode="replicate", constant_val=_half(0))),
    "empty-tensor": _Case(
        lambda x: mb.concat(values=[x, mb.slice_by_index(x=x, begin=[0] * 4, end=[0, *_PICTURE[1:]])], axis=0)
    ),
    "integer-linear": _Case(
        lambda x: mb.linear(x=mb.cast(x=_rows(x), dtype="int32"), weight=np.ones((2, 64 * 64), np.int32))
    ),
    "constant-state": _Case(lambda x, state: _remember(x, state, np.ones((1, 32), _half)), state=(1, 32)),
    "state-width": _Case(_remember, state=(1, _CHANNELS, 64, 270)),
    "ranged-state": _Case(_remember, _FLEXIBLE, state=_PICTURE),
    "softplus-overflow": _Case(lambda x: mb.softplus(x=x)),
    "log-sum-exp-overflow": _Case(lambda x: mb.reduce_log_sum_exp(x=x, axes=[1])),
    "scaled-palette": _Case(_scaled_palette),
    "five-axis-norm": _Case(_five_axis_norm),
    "power-of-two": _Case(lambda x: mb.pow(x=_half(2), y=mb.tanh(x=x))),
    "uneven-transpose": _Case(
        lambda x: mb.conv_transpose(
            x=_rows(x), weight=_weights(_CHANNELS, 2, 3), strides=[2], pad_type="custom", pad=[1, 0]
        )
    ),
    "returned-state": _Case(_returned_state, state=_PICTURE),
    "batched-attention": _Case(_batched_attention),
    "same-lower-pool": _Case(
        lambda x: mb.avg_pool(x=_rows(x), kernel_sizes=[2], strides=[1], pad_type="same_lower")
    ),
    "padded-average": _Case(
        lambda x: mb.avg_pool(x=x, kernel_sizes=[7, 7], strides=[4, 4], pad_type="custom", pad=[3] * 4)
    ),
    "round-ties": _Case(lambda x: mb.round(x=mb.add(x=mb.floor(x=x), y=_half(0.5)))),
    "fp16-loop": _Case(_loop),
    "computed-kernel": _Case(
        lambda x: mb.conv(x=x, weight=mb.slice_by_size(x=x, begin=[0] * 4, size=[1, _CHANNELS, 1, 1]))
    ),
}


def write_case(rule: str, path: Path) -> None:
    case, opset = _CASES[rule], ct.target.iOS18
    package.restart_names()
    described = [ct.TensorType(name, shape) for name, shape in case.shapes.items()]
    inputs = {
        each.name: mb.placeholder(
            [get_new_symbol() if types.symbolic.is_symbolic(n) else n for n in each.shape.symbolic_shape]
        )
        for each in described
    }
    if case.state:
        inputs["memory"] = mb.state_tensor_placeholder(tuple(case.state), dtype=types.fp16)
    with Function(inputs, opset_version=opset) as function:
        x, *others = function.inputs.values()
        result = case.body(_layer(x), *others)
        function.set_outputs([result if result.name == "y" else mb.cast(x=result, dtype="fp32", name="y")])
    function.set_input_types(tuple(described))
    program = Program()
    program.add_function("main", function)
    package.save(package.serialize(program, opset, path), path, {})
