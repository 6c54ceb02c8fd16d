"""ONNX Runtime's FlatBuffer, whose nodes name the very kernels that run them."""

from packhouse_shared.readers.flatbuffer import Budget, Buffer, Bytes, DamagedError, Table
from packhouse_shared.readers.graphs import EVERY_TYPE, SavedGraphs, SavedMethod, SavedTensor
from packhouse_shared.readers.onnx.types import TYPED_PLACES, element_type, operator_name, typed

IDENTIFIER = b"ORTM"
DEEPEST = 32
_TENSOR, _SIZE = 1, 1


def read_ort(data: Bytes) -> SavedGraphs:
    session = Buffer(data, 0, len(data), Budget(len(data))).root()
    model = session.required(1, "model")
    graph = model.required(7, "graph")
    metadata = {each.text(0): each.text(1) for each in model.tables(9)}
    saved = SavedGraphs(metadata=metadata)
    saved.about = {
        "container": f"ort {session.text(0)}",
        "producer": f"{model.text(2)} {model.text(3)}".strip(),
    }
    values = _walk(graph, {}, saved, 0)
    weights = {each.text(0) for each in graph.tables(0)}
    inputs, outputs = ([_tensor(name, values) for name in graph.texts(side)] for side in (5, 6))
    saved.methods = [SavedMethod("forward", [each for each in inputs if each.name not in weights], outputs)]
    if (later := graph.table(8)) and later.tables(0):
        saved.warnings.append("it was saved for optimizing at run time, which may need further operators")
    return saved


def _walk(graph: Table, outer: dict[str, Table], saved: SavedGraphs, depth: int) -> dict[str, Table]:
    """Gives the type of each tensor that the graph can see."""
    if depth > DEEPEST:
        raise DamagedError(f"its graphs are nested over {DEEPEST} deep")
    values = dict(outer)
    for each in graph.tables(1):
        if (kind := each.table(2)) and kind.number(1, "B") == _TENSOR:
            values[each.text(0)] = kind.required(2, "type")
    for weight in graph.tables(0):
        saved.weight_bytes[element_type(weight.number(3, "i")).name] += weight.span(4)[1]
    for node in graph.tables(2):
        name = operator_name(node.text(2), node.text(5))
        saved.add_call(name, str(node.number(3, "i")), *_types(node, name, values))
        for attribute in node.tables(10):
            for inner in filter(None, [attribute.table(7), *attribute.tables(12)]):
                _walk(inner, values, saved, depth + 1)
    return values


def _types(node: Table, operator: str, values: dict[str, Table]) -> list[str]:
    found = []
    for side, place in TYPED_PLACES.get(operator, ()):
        for name in node.texts(8 if side == "inputs" else 9)[place : place + 1]:
            in_cpp = element_type(values[name].number(0, "i")).in_cpp if name in values else None
            found.append(typed(side, place, in_cpp) if in_cpp else EVERY_TYPE)
    return found


def _tensor(name: str, values: dict[str, Table]) -> SavedTensor:
    if name not in values:
        return SavedTensor(name, "not a tensor", [])
    shape = values[name].table(1)
    sizes = [each.table(0) for each in shape.tables(0)] if shape else []
    known = [size.number(1, "q") if size and size.number(0, "b") == _SIZE else None for size in sizes]
    return SavedTensor(name, element_type(values[name].number(0, "i")).name, known)
