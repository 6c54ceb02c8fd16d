"""Saves and loads an exported program without its weights. Equal programs give equal bytes."""

import json
import typing
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram

import packhouse_workers.ir.attention  # noqa: F401  A program may call its operators.
from packhouse_workers.ir.weights import MappedWeights, WeightWriter


def save_program(program: ExportedProgram, path: Path, weights: WeightWriter) -> None:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("from_node", None)  # It holds addresses in memory.
    written = set(program.graph_signature.buffers_to_mutate.values())

    def stored(tensors: dict[str, Any]) -> dict[str, list[str]]:
        # Running the samples changes the state.
        return {
            name: [weights.add(name, each.clone() if name in written else each), str(each.dtype)]
            for name, each in tensors.items()
        }

    tensors = {"state_dict": stored(program.state_dict), "constants": stored(program.constants)}
    graph = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    described = schema.ExportedProgram(
        graph_module=graph.serialize(program.graph_module),
        opset_version={},
        range_constraints=serialize.serialize_range_constraints(program.range_constraints),
        schema_version=schema.SchemaVersion(*schema.SCHEMA_VERSION),
        verifiers=[each.dialect for each in program.verifiers],
    )
    path.write_bytes(json.dumps(tensors).encode() + b"\n" + serialize._to_json_bytes(described))


def load_program(path: Path, weights: MappedWeights) -> ExportedProgram:
    tensors, _, graph = path.read_bytes().partition(b"\n")
    state, constants = (
        {
            name: weights.get(key, getattr(torch, dtype.removeprefix("torch.")))
            for name, (key, dtype) in each.items()
        }
        for each in json.loads(tensors).values()
    )
    # torch works out a class's annotations again for each object, which is half of its time.
    with mock.patch.object(serialize, "typing", SimpleNamespace(**vars(typing) | {"get_type_hints": _hints})):
        described = serialize._bytes_to_dataclass(schema.ExportedProgram, graph)
    for spec in described.graph_module.signature.input_specs:
        if spec.type == "parameter":
            name = spec.parameter.parameter_name
            state[name] = torch.nn.Parameter(state[name], requires_grad=False)
    return serialize.ExportedProgramDeserializer().deserialize(described, state, constants, b"")


def _hints(kind: type, globalns: dict[str, Any]) -> dict[str, Any]:
    return _hints_in_schema(kind)


@cache
def _hints_in_schema(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, globalns=vars(schema))
