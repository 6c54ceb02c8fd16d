"""Reads a .tflite. Fields go by their places in LiteRT's schema."""

from pathlib import Path

from packhouse_shared.readers.flatbuffer import Budget, Buffer, DamagedError, Table, mapped
from packhouse_shared.readers.graphs import SavedGraphs, SavedMethod, SavedTensor
from packhouse_shared.readers.litert.names import OPERATORS, TYPES
from packhouse_shared.readers.litert.resolver import list_files, parse_list

__all__ = ["list_files", "parse_list", "read"]

_IDENTIFIER = b"TFL3"
_LONGEST_METADATA = 2**24


def read(path: Path) -> SavedGraphs:
    with mapped(path, "LiteRT model") as data:
        buffer = Buffer(data, 0, len(data), Budget(len(data)))
        if buffer.identifier != _IDENTIFIER:
            raise DamagedError(f"it lacks the mark {_IDENTIFIER.decode()}")
        return _read(buffer)


def _read(buffer: Buffer) -> SavedGraphs:
    model = buffer.root()
    held = {each.text(0): model.table_at(4, each.number(1, "I"), "buffer") for each in model.tables(6)}
    metadata = {name: each.raw(0) for name, each in held.items() if each.span(0)[1] < _LONGEST_METADATA}
    saved = SavedGraphs(metadata=metadata)
    oldest = metadata.get("min_runtime_version", b"").strip(b"\0").decode(errors="replace")
    saved.about = {"description": model.text(3), "min_runtime_version": oldest}
    codes = [_operator(each) for each in model.tables(1)]
    weights: dict[int, str] = {}
    for graph in model.tables(2):
        for operator in graph.tables(3):
            if (index := operator.number(0, "I")) >= len(codes):
                raise DamagedError(f"it refers to operator {index}, but has {len(codes)}")
            saved.add_call(*codes[index])
        weights |= {tensor.number(2, "I"): _type(tensor) for tensor in graph.tables(0)}
    # The interpreter looks up every operator in the table, called or not.
    for name, version in codes:
        saved.kernels.setdefault(name, set()).add(version)
    for index, dtype in weights.items():
        if size := _size(buffer, model.table_at(4, index, "buffer")):
            saved.weight_bytes[dtype] += size
    saved.methods = [_signature(model, each) for each in model.tables(7)] or [_first_graph(model)]
    if custom := sorted(saved.kernels.keys() - OPERATORS):
        saved.warnings.append(f"the app must register these operators itself: {', '.join(custom)}")
    return saved


def _operator(code: Table) -> tuple[str, str]:
    # Numbers above 127 are only in the later field.
    number = max(code.number(0, "b"), code.number(3, "i"))
    name = OPERATORS[number] if 0 <= number < len(OPERATORS) else f"BUILTIN_{number}"
    return code.text(1) if name == "CUSTOM" else name, str(code.number(2, "i", 1))


def _size(buffer: Buffer, data: Table) -> int:
    """In a large model, the data follows the FlatBuffer."""
    offset, size = data.number(1, "Q"), data.number(2, "Q")
    if offset <= 1:
        return data.span(0)[1]
    buffer.check(offset, size)
    return int(size)


def _type(tensor: Table) -> str:
    number = tensor.number(1, "B")
    return TYPES[number] if number < len(TYPES) else f"type {number}"


def _tensor(graph: Table, index: int, name: str = "") -> SavedTensor:
    tensor = graph.table_at(0, index, "tensor")
    shape = tensor.numbers(7, "i") or tensor.numbers(0, "i")
    return SavedTensor(name or tensor.text(3), _type(tensor), [size if size >= 0 else None for size in shape])


def _signature(model: Table, signature: Table) -> SavedMethod:
    graph = model.table_at(2, signature.number(4, "I"), "subgraph")
    inputs, outputs = (
        [_tensor(graph, each.number(1, "I"), each.text(0)) for each in signature.tables(side)]
        for side in (0, 1)
    )
    return SavedMethod(signature.text(2), inputs, outputs)


def _first_graph(model: Table) -> SavedMethod:
    graph = model.table_at(2, 0, "subgraph")
    inputs, outputs = ([_tensor(graph, index) for index in graph.numbers(side, "i")] for side in (1, 2))
    return SavedMethod("forward", inputs, outputs)
