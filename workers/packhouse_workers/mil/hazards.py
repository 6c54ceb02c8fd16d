"""Finds sums inside an operation that pass fp16's range. Rounding between operations doesn't show them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.readers.mil.program import Operation, TensorType
from packhouse_workers.mil.ops.convolution import conv, conv_transpose
from packhouse_workers.mil.ops.linear import linear, matmul
from packhouse_workers.mil.ops.pooling import avg_pool

FP16_MAX = 65504.0

Arguments = dict[str, Any]


class SumWatcher:
    """An observer for `Executor.run`. It may watch many runs, and keeps each operation's largest sum.

    Hardware adds in its own order, so a sum counts if its positive or its negative terms pass the range.
    """

    def __init__(self) -> None:
        self._peaks: dict[str, tuple[str, float]] = {}

    def __call__(self, operation: Operation, inputs: Arguments, outputs: dict[str, Any]) -> None:
        if operation.type not in _SUMS or not operation.outputs:
            return
        result = operation.outputs[0].type
        if not isinstance(result, TensorType) or result.dtype != "fp16":
            return
        what, measure = _SUMS[operation.type]
        peak = measure(inputs)
        # An infinite operand overflowed earlier, and the comparison of outputs reports that.
        if self._peaks.get(operation.label, ("", FP16_MAX))[1] < peak < float("inf"):
            self._peaks[operation.label] = (what, peak)

    @property
    def findings(self) -> list[str]:
        """Worst first."""
        return [
            f"{label}: its {what} can reach {peak:.3g}, and fp16 ends at {FP16_MAX:.0f}"
            for label, (what, peak) in sorted(self._peaks.items(), key=lambda item: -item[1][1])
        ]


def _peak(x: Tensor) -> float:
    return float(x.abs().max()) if x.numel() else 0.0


def _one_sided(absolute: Tensor, signed: Tensor) -> float:
    """The larger of the positive terms' sum and the negative terms'."""
    return _peak(absolute + signed.abs()) / 2


def _axes(inputs: Arguments) -> list[int]:
    return list(inputs.get("axes") or range(inputs["x"].dim()))


def _terms(inputs: Arguments) -> float:
    return _one_sided(inputs["x"].abs().sum(_axes(inputs)), inputs["x"].sum(_axes(inputs)))


def _magnitudes(inputs: Arguments) -> float:
    return _peak(inputs["x"].abs().sum(_axes(inputs)))


def _squares(inputs: Arguments) -> float:
    return _peak(inputs["x"].square().sum(_axes(inputs)))


def _deviations(inputs: Arguments) -> float:
    centred = inputs["x"] - inputs["x"].mean(_axes(inputs), keepdim=True)
    return max(_squares(inputs | {"x": centred}), _terms(inputs))


def _window_terms(inputs: Arguments) -> float:
    size = torch.Size(inputs["kernel_sizes"]).numel()
    if _peak(inputs["x"]) * size <= FP16_MAX:
        return 0.0
    return size * _one_sided(avg_pool(**inputs | {"x": inputs["x"].abs()}), avg_pool(**inputs))


def _products(function: Callable[..., Tensor], other: str) -> Callable[[Arguments], float]:
    def measure(inputs: Arguments) -> float:
        x, y = inputs["x"].float(), inputs[other].float()
        # By Cauchy and Schwarz, no sum of products passes the product of the operands' norms.
        if (
            float(torch.linalg.vector_norm(x) * _largest_norm(y, by_row=function in (linear, conv)))
            <= FP16_MAX
        ):
            return 0.0
        unbiased = {name: value for name, value in inputs.items() if name != "bias"}
        return _one_sided(function(**unbiased | {"x": x.abs(), other: y.abs()}), function(**unbiased))

    return measure


def _largest_norm(y: Tensor, *, by_row: bool) -> float:
    return _peak(torch.linalg.vector_norm(y.flatten(1) if by_row else y.flatten(), dim=-1))


def _attention_scores(inputs: Arguments) -> float:
    return _products(matmul, "y")({"x": inputs["query"], "y": inputs["key"], "transpose_y": True})


_SUMS: dict[str, tuple[str, Callable[[Arguments], float]]] = {
    "reduce_sum": ("sum", _terms),
    "reduce_mean": ("sum", _terms),
    "reduce_log_sum": ("sum", _terms),
    "reduce_l1_norm": ("sum", _magnitudes),
    "reduce_l2_norm": ("sum of squares", _squares),
    "reduce_sum_square": ("sum of squares", _squares),
    "l2_norm": ("sum of squares", lambda inputs: _squares(inputs | {"axes": [-3, -2, -1]})),
    "layer_norm": ("sum for the mean or variance", _deviations),
    "instance_norm": (
        "sum for the mean or variance",
        lambda inputs: _deviations(inputs | {"axes": range(2, inputs["x"].dim())}),
    ),
    "avg_pool": ("sum", _window_terms),
    "linear": ("sum of products", _products(linear, "weight")),
    "matmul": ("sum of products", _products(matmul, "y")),
    "conv": ("sum of products", _products(conv, "weight")),
    "conv_transpose": ("sum of products", _products(conv_transpose, "weight")),
    "scaled_dot_product_attention": ("sum of products", _attention_scores),
}
