"""Stores the large weights of a frozen module as int8, with a scale for each output channel."""

from collections import Counter
from typing import Any

import torch

from packhouse_workers.formats.lite.saving import nodes

# Below this, the scales and the extra operators cost about what is saved.
_FEWEST_ELEMENTS = 1024
_WEIGHT_ARGUMENT = {
    "aten::embedding": 0, "aten::linear": 1, "aten::addmm": 2, "aten::matmul": 1, "aten::mm": 1,
    "aten::conv1d": 1, "aten::conv2d": 1, "aten::conv3d": 1, "aten::convolution": 1, "aten::_convolution": 1,
    "aten::conv_transpose1d": 1, "aten::conv_transpose2d": 1, "aten::conv_transpose3d": 1,
}  # fmt: skip
_FLOAT32 = 6


def quantize(module: torch.jit.ScriptModule, methods: list[str], *, int8_activations: bool) -> dict[str, int]:
    """Counts the layers treated in each way. With `int8_activations`, linear layers compute in int8."""
    quantizer = _Quantizer(int8_activations)
    for name in methods:
        graph = module._c._get_method(name).graph
        for node in [node for node in nodes(graph) if node.kind() in _WEIGHT_ARGUMENT]:
            quantizer.rewrite(graph, node)
        torch._C._jit_pass_dce(graph)
    return dict(quantizer.layers)


class _Quantizer:
    def __init__(self, int8_activations: bool) -> None:
        self._int8_activations = int8_activations
        # A weight that several layers use is stored once. Each is held, so that its address isn't reused.
        self._done: dict[tuple[Any, ...], tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self.layers: Counter[str] = Counter()

    def _rounded(self, weight: torch.Tensor, axis: int) -> tuple[torch.Tensor, torch.Tensor]:
        key = (weight.data_ptr(), weight.shape, weight.stride(), axis)
        if key not in self._done:
            peak = weight.abs().amax([each for each in range(weight.dim()) if each != axis], keepdim=True)
            scale = torch.where(peak > 0, peak / 127, 1.0)
            self._done[key] = weight, (weight / scale).round().to(torch.int8).contiguous(), scale
        return self._done[key][1:]

    def rewrite(self, graph: Any, node: Any) -> None:
        kind, inputs = node.kind(), list(node.inputs())
        position = _WEIGHT_ARGUMENT[kind]
        weight = inputs[position].toIValue()
        if not (
            isinstance(weight, torch.Tensor)
            and weight.dtype == torch.float32
            and weight.layout == torch.strided
        ):
            return
        if weight.dim() < 2 or weight.numel() < _FEWEST_ELEMENTS or not weight.isfinite().all():
            return

        def call(operator: str, *arguments: Any) -> Any:
            values = [
                each if isinstance(each, torch.Value) else graph.insertConstant(each) for each in arguments
            ]
            return graph.insertNode(graph.create(operator, values)).output()

        def widened(integers: Any, scale: Any) -> Any:
            return call("aten::mul", call("aten::to", integers, _FLOAT32, False, False, None), scale)

        by_columns = kind in ("aten::addmm", "aten::matmul", "aten::mm")
        integers, scale = self._rounded(weight, weight.dim() - 1 if by_columns else 0)
        with graph.insert_point_guard(node):
            if kind == "aten::embedding":
                rows = (call(kind, table, *inputs[1:]) for table in (integers, scale))
                node.output().replaceAllUsesWith(widened(*rows))
                self.layers["embeddings"] += 1
            elif (
                self._int8_activations
                and kind == "aten::linear"
                and inputs[2].node().kind() == "prim::Constant"
            ):
                zeros = torch.zeros(len(weight), dtype=torch.int64)
                quantized = torch._make_per_channel_quantized_tensor(
                    integers, scale.flatten().double(), zeros, 0
                )
                packed = torch.ops.quantized.linear_prepack(quantized, inputs[2].toIValue())
                node.output().replaceAllUsesWith(call("quantized::linear_dynamic", inputs[0], packed, False))
                self.layers["int8_compute"] += 1
            else:
                node.replaceInput(position, widened(integers, scale))
                self.layers["int8_weights"] += 1
