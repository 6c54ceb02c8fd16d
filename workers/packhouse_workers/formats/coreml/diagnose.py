"""Packages a graph in fp32, so that a fault of an operator shows apart from fp16's rounding."""

from pathlib import Path
from typing import Any

from coremltools.converters.mil.mil import Program

from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_workers.formats.coreml import features, package
from packhouse_workers.formats.coreml.function import build_function
from packhouse_workers.formats.coreml.site import Scope
from packhouse_workers.ir.graph import Graph
from packhouse_workers.mil.runtime import Emulated
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.verify.runtime import Runtime


def load_in_fp32(opset: Any, graph: Graph, method: Method, folder: Path) -> Runtime:
    method.function, path = "main", folder / "trial.mlpackage"
    scope = Scope(graph, Ledger(["avoid-faults"]), set(graph.operations()), {})
    function = build_function(scope, method, features.name_features(method), opset)
    function.set_input_types(tuple(features.input_types(method, {}, several_lists=False)[0]))
    program = Program()
    program.add_function("main", function)
    interface = Interface(methods=[method]).model_dump_json()
    package.save(package.serialize(program, opset, path), path, {INTERFACE_KEY: interface})
    return Emulated(path)
