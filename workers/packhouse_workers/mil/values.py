"""How MIL's types are held: floats as float32, integers as int64, each limited to what its type can store."""

from typing import Any

import torch
from torch import Tensor

from packhouse_shared.readers.mil.program import BITS, Blob, Constant, TensorType, is_float
from packhouse_shared.readers.mil.weights import Weights

TORCH_TYPES = {
    "bool": torch.bool,
    "fp8e4m3fn": torch.float8_e4m3fn, "fp8e5m2": torch.float8_e5m2,
    "fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64,
    "int8": torch.int8, "int16": torch.int16, "int32": torch.int32, "int64": torch.int64,
    "uint8": torch.uint8, "uint16": torch.uint16, "uint32": torch.uint32, "uint64": torch.uint64,
}  # fmt: skip


def store(value: Tensor, dtype: str, *, rounded: bool = True) -> Tensor:
    """The value that a tensor of `dtype` would hold: floats round and overflow, integers wrap."""
    if dtype == "bool":
        return value.bool()
    if dtype == "fp64":
        return value.double()
    if is_float(dtype):
        return (value.to(TORCH_TYPES[dtype]) if rounded else value).float()
    return value.long().to(TORCH_TYPES.get(dtype, torch.int8)).long()


def load(constant: Constant, weights: Weights) -> Any:
    """Tensors keep their narrow type, since compressed weights would take eight times the room as int64."""
    type_, data = constant.type, constant.data
    if not isinstance(type_, TensorType):
        return data
    shape = [size or 0 for size in type_.shape or ()]
    if isinstance(data, list):
        if type_.dtype == "string":
            return data if shape else data[0]
        wide = torch.tensor(data, dtype=torch.float64 if is_float(type_.dtype) else torch.int64)
        return wide.to(TORCH_TYPES.get(type_.dtype, torch.int8)).reshape(shape)
    raw = weights.read(data, type_) if isinstance(data, Blob) else bytearray(data)
    if not raw:
        return torch.zeros(shape, dtype=TORCH_TYPES.get(type_.dtype, torch.int8))
    if type_.dtype in TORCH_TYPES:
        return torch.frombuffer(raw, dtype=TORCH_TYPES[type_.dtype]).reshape(shape)
    fields = unpack_bits(torch.frombuffer(raw, dtype=torch.uint8), BITS[type_.dtype], type_.count or 0)
    if type_.dtype == "int4":
        fields = (fields ^ 8).to(torch.int8) - 8
    return fields.reshape(shape)


def unpack_bits(packed: Tensor, bits: int, count: int) -> Tensor:
    """`count` fields of `bits` each, lowest bit first. Fields of 3 and 6 bits run across bytes."""
    packed = packed.flatten().to(torch.uint8)
    if count * bits > 8 * packed.numel():
        raise ValueError(f"{packed.numel():,} bytes can't hold {count:,} values of {bits} bits")
    words, width = packed, 8
    if 8 % bits:
        triples = torch.nn.functional.pad(packed, (0, -packed.numel() % 3)).reshape(-1, 3).int()
        words, width = triples[:, 0] | triples[:, 1] << 8 | triples[:, 2] << 16, 24
    fields = [((words >> shift) & (2**bits - 1)).to(torch.uint8) for shift in range(0, width, bits)]
    return torch.stack(fields, dim=1).flatten()[:count]
