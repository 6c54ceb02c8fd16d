"""Writes graphs as an .aimodel."""

import json
from collections.abc import Sequence
from pathlib import Path

from coreai.runtime import AIModelAssetMetadata
from coreai_torch import TorchConverter

from packhouse_shared.config import Target
from packhouse_shared.interface import INTERFACE_KEY, Interface
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.formats.backend import AnyBackend, MakersBackend
from packhouse_workers.formats.coreai.compress import CoreAIStorage, write_weights
from packhouse_workers.formats.coreai.dialect import BOUNDARY, DIALECT
from packhouse_workers.formats.coreai.spelling import respell
from packhouse_workers.formats.ports import input_names, name_features, output_names, start_from_zeros
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.program import to_program


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    return CoreAI


class CoreAI(MakersBackend):
    dialect, boundary = DIALECT, BOUNDARY
    storage = CoreAIStorage()

    def save(self, methods: Sequence[CompressedMethod], path: Path) -> None:
        converter = TorchConverter(mode=TorchConverter.Mode.RELEASE)
        for each in methods:
            graph, method = each.graph, each.method
            write_weights(graph, each.weights)
            start_from_zeros(graph, method, BOUNDARY)
            name_features(method)
            respell(graph)
            converter.add_exported_program(
                to_program(graph),
                input_names=input_names(method),
                output_names=output_names(method),
                state_names=[state.name for state in method.state],
                entrypoint_name=method.name,
            )
        metadata = AIModelAssetMetadata()
        interface = Interface(methods=[each.method for each in methods], metadata=self.job.metadata)
        metadata.set_custom(INTERFACE_KEY, interface.model_dump_json())
        converter.to_coreai().save_asset(path, metadata)
        _undate(path / "metadata.json")


def _undate(file: Path) -> None:
    """Two builds must give the same bytes."""
    entries = json.loads(file.read_bytes())
    del entries["creationDate"]
    file.write_text(json.dumps(entries, indent=2, sort_keys=True))
