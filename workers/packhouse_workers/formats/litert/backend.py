"""Writes graphs as a .tflite of built-in operators."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from packhouse_shared.config import Target
from packhouse_shared.interface import INTERFACE_KEY, Interface
from packhouse_shared.readers.litert.signatures import signatures
from packhouse_workers.compression.apply import Compressed, CompressedMethod
from packhouse_workers.formats.backend import AnyBackend, MakersBackend
from packhouse_workers.formats.litert.compress import LiteRTStorage, write_weights
from packhouse_workers.formats.litert.converter import to_flatbuffer
from packhouse_workers.formats.litert.dialect import BOUNDARY, DIALECT
from packhouse_workers.formats.litert.sizes import at_sizes
from packhouse_workers.formats.ports import name_features, pass_state_through, start_from_zeros
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.graph import Graph


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    return LiteRT


class LiteRT(MakersBackend):
    dialect, boundary = DIALECT, BOUNDARY
    storage = LiteRTStorage()

    def save(self, methods: Sequence[CompressedMethod], path: Path) -> None:
        graphs, names, weights = {}, {}, []
        for each in methods:
            weights += [_expanded_in(each.graph, weight) for weight in each.weights]
            start_from_zeros(each.graph, each.method, BOUNDARY)
            name_features(each.method)
            features = pass_state_through(each.graph, each.method)
            for name, shapes in signatures(each.method).items():
                graphs[name] = each.graph if name == each.method.name else at_sizes(each.graph, shapes)
                names[name] = features
        model = flatbuffer_utils.read_model_from_bytearray(to_flatbuffer(graphs))
        for signature in model.signatureDefs:
            _name(model, signature, *names[signature.signatureKey.decode()])
        if weights and (left := write_weights(model, weights)):
            self.converted.warnings.append(
                f"LiteRT's converter merged {len(left)} weights with other steps, and so they are rounded "
                f"but stored in fp32: {', '.join(left[:5])}"
            )
        interface = Interface(methods=[each.method for each in methods], metadata=self.job.metadata)
        model.metadata.append(schema.MetadataT(INTERFACE_KEY, len(model.buffers)))
        model.buffers.append(schema.BufferT(np.frombuffer(interface.model_dump_json().encode(), np.uint8)))
        flatbuffer_utils.write_model(model, path)


def _expanded_in(graph: Graph, compressed: Compressed) -> Compressed:
    weight = compressed.weight
    graph.constants[weight.node] = tensor = compressed.stored.expanded().to(weight.tensor.dtype)
    return dataclasses.replace(compressed, weight=dataclasses.replace(weight, tensor=tensor))


def _name(model: Any, signature: Any, inputs: list[str], outputs: list[str]) -> None:
    """Other tensors' names only take room."""
    tensors = model.subgraphs[signature.subgraphIndex].tensors
    for index, tensor in enumerate(tensors):
        tensor.name = b"%d" % index
    for entries, names in ((signature.outputs, outputs), (signature.inputs or [], inputs)):
        for entry in entries:
            entry.name = tensors[entry.tensorIndex].name = names[int(entry.name.rpartition(b"_")[2])].encode()
