"""ONNX's protobuf. Fields go by their numbers in its schema."""

import math
import re

from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.graphs import EVERY_TYPE, SavedGraphs, SavedMethod, SavedTensor
from packhouse_shared.readers.mil.wire import Message
from packhouse_shared.readers.onnx.ort import DEEPEST
from packhouse_shared.readers.onnx.types import DEFAULT_DOMAIN, TYPED_PLACES, element_type, operator_name

_EXTERNAL = 1


def read_proto(data: memoryview) -> SavedGraphs:
    model = Message(data)
    if 7 not in model or 8 not in model:
        raise DamagedError("it lacks a graph or an opset; it may be cut short")
    opsets = {each.text(1) or DEFAULT_DOMAIN: each.integer(2) for each in model.messages(8)}
    metadata = {each.text(1): each.text(2) for each in model.messages(14)}
    saved = SavedGraphs(metadata=metadata)
    saved.about = {
        "container": "onnx",
        "producer": f"{model.text(2)} {model.text(3)}".strip(),
        "opsets": ", ".join(f"{domain} {version}" for domain, version in opsets.items()),
    }
    graph, functions = model.message(7), list(model.messages(25))
    _walk(graph, 1, opsets, saved, 0)
    for function in functions:
        own = {each.text(1) or DEFAULT_DOMAIN: each.integer(2) for each in function.messages(9)}
        _walk(function, 7, opsets | own, saved, 0)
    for function in functions:
        name = operator_name(function.text(10), function.text(1))
        del saved.calls[name]
        saved.kernels.pop(name, None)
    weights = {each.text(8) for each in graph.messages(5)}
    inputs, outputs = ([*map(_tensor, graph.messages(side))] for side in (11, 12))
    saved.methods = [SavedMethod("forward", [each for each in inputs if each.name not in weights], outputs)]
    saved.warnings.append(
        "ONNX Runtime fuses an .onnx's operators as it loads it; for a reduced build, list the .ort instead"
    )
    if any(each.integer(14) == _EXTERNAL for each in graph.messages(5)):
        saved.warnings.append("its weights are in another file, which must ship with it")
    return saved


def _walk(graph: Message, nodes: int, opsets: dict[str, int], saved: SavedGraphs, depth: int) -> None:
    """`nodes` is the field that holds them, which differs for a function."""
    if depth > DEEPEST:
        raise DamagedError(f"its graphs are nested over {DEEPEST} deep")
    if nodes == 1:
        for weight in graph.messages(5):
            _count(weight, saved)
    for node in graph.messages(nodes):
        name, version = operator_name(node.text(7), node.text(4)), opsets.get(node.text(7) or DEFAULT_DOMAIN)
        if version is None:
            raise DamagedError(f"it imports no opset for {name[:80]}")
        saved.add_call(name, str(version), *([EVERY_TYPE] if name in TYPED_PLACES else []))
        for attribute in node.messages(5):
            if 5 in attribute:
                _count(attribute.message(5), saved)
            for inner in (*attribute.messages(6), *attribute.messages(11)):
                _walk(inner, 1, opsets, saved, depth + 1)


def _count(tensor: Message, saved: SavedGraphs) -> None:
    name = element_type(tensor.integer(2)).name
    bits = int(found[0]) if (found := re.search(r"(?<=[a-z])\d+", name)) else 8
    saved.weight_bytes[name] += max(math.prod(tensor.integers(1)[:16]), 0) * bits // 8


def _tensor(value: Message) -> SavedTensor:
    if 1 not in value.message(2):
        return SavedTensor(value.text(1), "not a tensor", [])
    kind = value.message(2).message(1)
    shape = [
        size.integer(1) if 1 in size and size.integer(1) >= 0 else None
        for size in kind.message(2).messages(1)
    ]
    return SavedTensor(value.text(1), element_type(kind.integer(1)).name, shape)
