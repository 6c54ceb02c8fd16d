"""An ONNX model is one graph, so several methods become its branches. They share their weights."""

import hashlib
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from packhouse_shared.readers.onnx import METHOD_INPUT


def merge(models: Sequence[ir.Model]) -> ir.Model:
    """`method` picks one by its place. Only its inputs must be given, and the others' outputs are empty."""
    selector = ir.val(METHOD_INPUT, ir.DataType.INT64, [])
    inputs, nodes, outputs = [selector], [], []
    weights: dict[object, ir.Value] = {}
    for number, model in enumerate(models):
        graph = model.graph
        for weight in list(graph.initializers.values()):
            del graph.initializers[weight.name]
            shared = weights.setdefault(_identity(weight), weight)
            if shared is not weight:
                weight.replace_all_uses_with(shared)
        inputs += _made_optional(graph)
        results = [ir.Value(name=each.name, type=each.type) for each in graph.outputs]
        for each in graph.outputs:
            each.name = f"{each.name}:computed"
        place = ir.node("Constant", [], {"value_int": number})
        is_chosen = ir.node("Equal", [selector, place.outputs[0]])
        branches = {"then_branch": graph, "else_branch": _empty(results)}
        nodes += [place, is_chosen, ir.node("If", is_chosen.outputs, branches, outputs=results)]
        outputs += results
    graph = ir.Graph(
        inputs,
        outputs,
        nodes=nodes,
        initializers=[*weights.values(), *inputs[1:]],
        opset_imports={domain: version for each in models for domain, version in each.opset_imports.items()},
        name="methods",
    )
    return ir.Model(graph, ir_version=models[0].ir_version, producer_name=models[0].producer_name)


def _identity(weight: ir.Value) -> object:
    tensor = weight.const_value
    return tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()


def _made_optional(graph: ir.Graph) -> list[ir.Value]:
    """An input that is also an initializer may be left out. Its default is empty, so its sizes are open."""
    optionals = []
    for given in list(graph.inputs):
        default = ir.tensor(np.zeros([0] * len(given.shape), given.dtype.numpy()))
        optional = ir.Value(
            name=given.name, type=given.type, shape=ir.Shape([None] * len(given.shape)), const_value=default
        )
        # A zero keeps the input's own size.
        sizes = np.array([size if isinstance(size, int) else 0 for size in given.shape], np.int64)
        shape = ir.node("Constant", [], {"value": ir.tensor(sizes)}, outputs=[ir.val(f"{given.name}:shape")])
        sized = ir.Value(name=f"{given.name}:sized", type=given.type, shape=given.shape)
        graph.insert_before(
            graph[0], [shape, ir.node("Reshape", [optional, *shape.outputs], outputs=[sized])]
        )
        given.replace_all_uses_with(sized)
        optionals.append(optional)
    graph.inputs.clear()
    return optionals


def _empty(results: Sequence[ir.Value]) -> ir.Graph:
    outputs = [ir.Value(name=f"{each.name}:skipped", type=each.type) for each in results]
    nodes = [
        ir.node("Constant", [], {"value": ir.tensor(np.empty(0, each.dtype.numpy()))}, outputs=[each])
        for each in outputs
    ]
    return ir.Graph([], outputs, nodes=nodes, name="skipped")
