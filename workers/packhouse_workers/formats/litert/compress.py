"""Puts compressed weights into a converted model, in the forms that LiteRT's kernels take.

The converter is given each weight as its stored form expands. It reorders their axes, and may fold a factor
for each output or input channel into them, so they are found again by their values.
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from torch.fx import Node

from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_workers.compression.apply import Compressed
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Floats, Integers
from packhouse_workers.compression.weights import GraphWeight, Weight

_CHOICES = ("none", "int8", "int4", "int4-block64", "int4-block128", "int4-channel")
_BLOCK = 32
_OPERATORS, _TYPES = schema.BuiltinOperator, schema.TensorType
# For each operator whose second input is a weight: its axis of output channels, and the version that takes
# integers with a scale for each.
_LAYERS = {
    _OPERATORS.FULLY_CONNECTED: (0, 12),
    _OPERATORS.CONV_2D: (0, 5),
    _OPERATORS.DEPTHWISE_CONV_2D: (3, 6),
    _OPERATORS.EMBEDDING_LOOKUP: (0, 4),
}
_DEQUANTIZE_HALF_VERSION = 3


class LiteRTStorage(Storage):
    def choices(self) -> list[Scheme]:
        return [parse_scheme(name) for name in _CHOICES]

    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        # XNNPACK keeps a block's scale as bfloat16.
        return torch.bfloat16 if scheme.block else torch.float32

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        shape = weight.tensor.shape
        if len(shape) > 4 or (len(shape) > 2 and weight.axis):
            return Scheme()
        if scheme.kind != "int":
            return scheme
        if len(shape) > 2 and shape[1] == 1 and _groups(weight) > 1:
            # XNNPACK has no depthwise kernel for these, and LiteRT's own is far slower.
            return Scheme()
        if scheme.bits == 4 and (len(shape) != 2 or weight.axis or shape[1] % 2):
            return parse_scheme("int8")
        blocks = range(scheme.block, 0, -_BLOCK)
        return dataclasses.replace(scheme, block=next((each for each in blocks if shape[1] % each == 0), 0))

    def integer_layers(self, weight: GraphWeight, scheme: Scheme) -> list[Node]:
        return weight.layers if scheme.kind == "int" else []


def _groups(weight: Weight) -> int:
    assert isinstance(weight, GraphWeight)
    return max((int(layer.args[8]) for layer in weight.layers), default=1)  # type: ignore[arg-type]


def write_weights(model: Any, weights: Sequence[Compressed]) -> list[str]:
    """Gives the names of those that the converter changed beyond recognition."""
    writer = _Writer(model, weights)
    for graph in model.subgraphs:
        for operator in list(graph.operators):
            if model.operatorCodes[operator.opcodeIndex].builtinCode in _LAYERS:
                writer.compress(graph, operator)
    _drop_unused(model)
    return sorted({each.weight.name for each in weights} - writer.found)


def _rows(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    """A row for each output channel, with the input channels last, as LiteRT has them."""
    return tensor.movedim(axis, 0).movedim(1, -1).flatten(1)


class _Writer:
    def __init__(self, model: Any, weights: Sequence[Compressed]) -> None:
        self.model, self.weights = model, weights
        self.found: set[str] = set()
        self._buffers: dict[tuple[int, int, str], int] = {}
        self._scaled: dict[tuple[int, int], tuple[torch.Tensor, int]] = {}

    def compress(self, graph: Any, operator: Any) -> None:
        code = self.model.operatorCodes[operator.opcodeIndex].builtinCode
        (axis, version), exact = _LAYERS[code], graph.tensors[operator.inputs[1]]
        data = self.model.buffers[exact.buffer].data
        if data is None or exact.type != _TYPES.FLOAT32:
            return
        values = torch.from_numpy(np.frombuffer(data, np.float32).reshape(exact.shape).copy())
        rows = values.movedim(axis, 0).flatten(1)
        ways = (False, True) if code == _OPERATORS.FULLY_CONNECTED else (False,)
        matches = ((each, _factors(rows, each, by_inputs)) for by_inputs in ways for each in self.weights)
        if not (match := next(((each, *found) for each, found in matches if found), None)):
            return
        compressed, factors, gains = match
        self.found.add(compressed.weight.name)
        stored, tensor = compressed.stored, copy.copy(exact)
        if isinstance(stored, Floats):
            tensor.type, tensor.buffer = _TYPES.FLOAT16, self._buffer(exact, axis, values.half())
            _set_weight(operator, self._dequantized(graph, operator, tensor))
            return
        assert isinstance(stored, Integers)
        if gains is not None:
            self._scale_input(graph, operator, gains)
        # Scales must be positive.
        integers = (_rows(stored.data, stored.axis) * factors.sign()).clamp(*stored.limits).to(torch.int8)
        integers = integers.reshape(values.movedim(axis, 0).shape).movedim(0, axis).flatten()
        scale = (_rows(stored.scale, stored.axis).float() * factors.abs()).clamp(min=1e-12)
        if stored.bits == 4:
            integers = (integers[::2] & 15) | (integers[1::2] << 4)
        tensor.type = _TYPES.INT4 if stored.bits == 4 else _TYPES.INT8
        tensor.buffer = self._buffer(exact, axis, integers)
        tensor.quantization = schema.QuantizationParametersT(quantizedDimension=axis)
        if stored.is_per_channel:
            tensor.quantization.scale = scale.flatten().numpy()
            tensor.quantization.zeroPoint = np.zeros(len(scale), np.int64)
        else:
            halves = scale.bfloat16().half().clamp(min=2**-24)
            scales = schema.TensorT(
                list(scale.shape), _TYPES.FLOAT16, self._buffer(exact, -1, halves), exact.name + b"_scales"
            )
            tensor.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
            tensor.quantization.details = schema.BlockwiseQuantizationT(
                _add(graph.tensors, scales), -1, rows.shape[1] // scale.shape[1]
            )
        if code == _OPERATORS.FULLY_CONNECTED:
            operator.builtinOptions.asymmetricQuantizeInputs = True
        version = max(version, self.model.operatorCodes[operator.opcodeIndex].version)
        operator.opcodeIndex = self._opcode(code, version)
        _set_weight(operator, _add(graph.tensors, tensor))

    def _scale_input(self, graph: Any, operator: Any, gains: torch.Tensor) -> None:
        """Takes a norm's gain out of the weight again, as no scale of a row can hold it."""
        key = (id(graph), operator.inputs[0])
        if key not in self._scaled or not torch.allclose(self._scaled[key][0], gains, rtol=1e-5):
            buffer = _add(self.model.buffers, schema.BufferT(gains.numpy().view(np.uint8)))
            factor = _add(graph.tensors, schema.TensorT([len(gains)], _TYPES.FLOAT32, buffer, b"gains"))
            result = schema.TensorT(graph.tensors[key[1]].shape, _TYPES.FLOAT32, 0, b"scaled")
            self._scaled[key] = gains, _add(graph.tensors, result)
            step = schema.OperatorT(self._opcode(_OPERATORS.MUL, 1), [key[1], factor], [self._scaled[key][1]])
            step.builtinOptionsType, step.builtinOptions = (
                schema.BuiltinOptions.MulOptions,
                schema.MulOptionsT(),
            )
            graph.operators.insert(graph.operators.index(operator), step)
        operator.inputs = [self._scaled[key][1], *operator.inputs[1:]]

    def _buffer(self, exact: Any, axis: int, data: torch.Tensor) -> int:
        """Layers and methods that shared a weight still do."""
        key = (exact.buffer, axis, str(data.dtype))
        if key not in self._buffers:
            buffer = schema.BufferT(data.contiguous().numpy().reshape(-1).view(np.uint8))
            self._buffers[key] = _add(self.model.buffers, buffer)
        return self._buffers[key]

    def _opcode(self, code: int, version: int) -> int:
        known = [(each.builtinCode, each.version) for each in self.model.operatorCodes]
        if (code, version) in known:
            return known.index((code, version))
        return _add(self.model.operatorCodes, schema.OperatorCodeT(code, None, version, code))

    def _dequantized(self, graph: Any, operator: Any, halves: Any) -> int:
        floats = _add(
            graph.tensors, schema.TensorT(halves.shape, _TYPES.FLOAT32, 0, halves.name + b"_floats")
        )
        opcode = self._opcode(_OPERATORS.DEQUANTIZE, _DEQUANTIZE_HALF_VERSION)
        step = schema.OperatorT(opcode, [_add(graph.tensors, halves)], [floats])
        graph.operators.insert(graph.operators.index(operator), step)
        return floats


def _add(items: list[Any], item: Any) -> int:
    items.append(item)
    return len(items) - 1


def _set_weight(operator: Any, tensor: int) -> None:
    operator.inputs = [operator.inputs[0], tensor, *operator.inputs[2:]]


def _factors(
    rows: torch.Tensor, candidate: Compressed, by_inputs: bool
) -> tuple[torch.Tensor, torch.Tensor | None] | None:
    """What the candidate's output channels, and its inputs, were multiplied by to give `rows`."""
    weight, gains = candidate.weight, None
    if (weight.tensor.shape[weight.axis], weight.tensor.numel()) != (len(rows), rows.numel()):
        return None
    # A few rows tell most candidates apart.
    for count in (4, len(rows)):
        given = _rows(weight.tensor.narrow(weight.axis, 0, min(count, len(rows))), weight.axis).float()
        if by_inputs:
            ratios = rows[:count] / given
            factors = (ratios / ratios[:1]).nanmedian(1, True).values.nan_to_num(1, 1, 1)
            gains = (ratios / factors).nanmedian(0).values.nan_to_num(1, 1, 1)
            given = given * gains
        else:
            peaks = given.abs().argmax(1, keepdim=True)
            factors = (rows[:count].gather(1, peaks) / given.gather(1, peaks)).nan_to_num(1, 1, 1)
        if not torch.allclose(given * factors, rows[:count], rtol=1e-4, atol=1e-30):
            return None
    return factors, gains


def _drop_unused(model: Any) -> None:
    """Empties the weights that nothing reads any more, and forgets operators' earlier versions."""
    kept = {each.buffer for each in model.metadata}
    for graph in model.subgraphs:
        used = {*graph.inputs, *graph.outputs, *(index for each in graph.operators for index in each.inputs)}
        details = (each.quantization.details for each in graph.tensors if each.quantization)
        used |= {each.scales for each in details if each}
        for index, tensor in enumerate(graph.tensors):
            if index not in used and model.buffers[tensor.buffer].data is not None:
                tensor.buffer, tensor.shape = 0, [0]
            kept.add(tensor.buffer)
    for index in set(range(len(model.buffers))) - kept:
        model.buffers[index] = schema.BufferT()
    operators = [each for graph in model.subgraphs for each in graph.operators]
    opcodes = sorted({each.opcodeIndex for each in operators})
    model.operatorCodes = [model.operatorCodes[index] for index in opcodes]
    for each in operators:
        each.opcodeIndex = opcodes.index(each.opcodeIndex)
