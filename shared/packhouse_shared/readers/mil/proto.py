"""Decodes the ML Program in a model specification (Core ML's MIL.proto)."""

import re
from functools import lru_cache
from typing import Any

from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.program import (
    MAX_NESTING,
    Blob,
    Block,
    Constant,
    Container,
    Definition,
    Operand,
    Operation,
    Program,
    Scope,
    TensorType,
    Type,
    Variable,
    ios_version,
    is_float,
    make_operation,
)
from packhouse_shared.readers.mil.wire import Message

_DTYPES = {
    1: "bool", 2: "string", 10: "fp16", 11: "fp32", 12: "fp64", 13: "bf16", 40: "fp8e4m3fn", 41: "fp8e5m2",
    21: "int8", 22: "int16", 23: "int32", 24: "int64", 25: "int4",
    31: "uint8", 32: "uint16", 33: "uint32", 34: "uint64",
    35: "uint4", 36: "uint2", 37: "uint1", 38: "uint6", 39: "uint3",
}  # fmt: skip
_MAX_TYPE_BYTES = 4096


def decode_program(program: Message) -> Program:
    functions = {name: _function(name, function) for name, function in program.entries(2)}
    if not functions:
        raise DamagedError("the program has no function")
    build = dict(program.entries(4)).get("buildInfo")
    pairs = build.message(3).message(4).messages(1) if build else ()
    return Program(functions, {_string(pair.message(1)): _string(pair.message(2)) for pair in pairs})


def _string(value: Message) -> str:
    return value.message(3).message(1).message(4).text(1)


def _function(name: str, function: Message) -> Definition:
    opset = function.text(2)
    version = re.fullmatch(r"CoreML([0-9]{1,2})", opset)
    block = dict(function.entries(3)).get(opset)
    if not version or block is None:
        raise DamagedError(f"the function {name!r} has no body for its opset {opset[:40]!r}")
    inputs = [_variable(named) for named in function.messages(1)]
    return Definition(ios_version(int(version[1])), _block(block, inputs, Scope()))


def _block(block: Message, inputs: list[Variable], scope: Scope) -> Block:
    scope.define(inputs)
    operations = [_operation(operation, scope) for operation in block.messages(3)]
    return Block(inputs, operations, [scope.find(name) for name in block.texts(2)])


def _operation(operation: Message, scope: Scope) -> Operation:
    if not (kind := operation.text(1)):
        raise DamagedError("an operation has no type")
    inputs = {
        key: [_operand(binding, scope) for binding in argument.messages(1)]
        for key, argument in operation.entries(2)
    }
    blocks = [
        _block(block, [_variable(named) for named in block.messages(1)], Scope(scope))
        for block in operation.messages(4)
    ]
    attributes = {key: _constant(value) for key, value in operation.entries(5)}
    outputs = [_variable(named) for named in operation.messages(3)]
    scope.define(outputs)
    return make_operation(kind, inputs, attributes, outputs, blocks)


def _operand(binding: Message, scope: Scope) -> Operand:
    return _constant(binding.message(2)) if 2 in binding else scope.find(binding.text(1))


def _variable(named: Message) -> Variable:
    return Variable(named.text(1), _type_in(named))


def _type_in(owner: Message) -> Type:
    encoded = owner.raw(2)
    if len(encoded) > _MAX_TYPE_BYTES:
        raise DamagedError(f"a type takes {len(encoded):,} bytes; the limit is {_MAX_TYPE_BYTES:,}")
    return _decoded_type(bytes(encoded))


@lru_cache(maxsize=1024)
def _decoded_type(encoded: bytes) -> Type:
    return _type(Message(memoryview(encoded)), 0)


def _type(type_: Message, depth: int) -> Type:
    if depth > MAX_NESTING:
        raise DamagedError(f"types are nested over {MAX_NESTING} deep")
    if 1 in type_:
        return _tensor_type(type_.message(1))
    for field, kind in ((2, "list"), (3, "tuple"), (4, "dict"), (5, "state")):
        if field in type_:
            inner = type_.message(field)
            members = [*inner.messages(1), *(inner.messages(2) if kind == "dict" else ())]
            return Container(kind, tuple(_type(member, depth + 1) for member in members))
    raise DamagedError("a value has no type")


def _tensor_type(tensor: Message) -> TensorType:
    if (code := tensor.integer(1)) not in _DTYPES:
        raise DamagedError(f"{code} is not a known type of tensor element")
    dimensions = list(tensor.messages(3))
    if tensor.integer(2) < 0 or any(size.message(2).integer(1) for size in dimensions):
        return TensorType(_DTYPES[code], None)
    shape = tuple(size.message(1).integer(1) if 1 in size else None for size in dimensions)
    if any(size is not None and size < 0 for size in shape):
        raise DamagedError("a tensor has a negative size")
    return TensorType(_DTYPES[code], shape)


def _constant(value: Message, depth: int = 0) -> Constant:
    if depth > MAX_NESTING:
        raise DamagedError(f"values are nested over {MAX_NESTING} deep")
    type_ = _type_in(value)
    if 5 in value:
        blob = value.message(5)
        return Constant(type_, Blob(blob.text(1), blob.integer(2)))
    immediate = value.message(3)
    if isinstance(type_, TensorType):
        return Constant(type_, _tensor_data(immediate.message(1), type_.dtype))
    members = [_constant(member, depth + 1).data for member in immediate.message(3).messages(1)]
    return Constant(
        type_, [data[0] if isinstance(data, list) and len(data) == 1 else data for data in members]
    )


def _tensor_data(tensor: Message, dtype: str) -> list[Any] | bytes:
    if 7 in tensor:
        return bytes(tensor.message(7).raw(1))
    if dtype == "string":
        return tensor.message(4).texts(1)
    if dtype == "bool":
        return [bool(value) for value in tensor.message(3).integers(1)]
    if is_float(dtype):
        return tensor.message(6 if dtype == "fp64" else 1).joined(1)
    return tensor.message(5 if 5 in tensor else 2).integers(1)
