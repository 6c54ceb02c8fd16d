"""Writes graphs as a model that ONNX Runtime has optimized for any CPU."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import onnxruntime

from packhouse_shared.config import Target
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Interface
from packhouse_shared.units import size_text
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.formats.backend import AnyBackend, MakersBackend
from packhouse_workers.formats.onnx.compress import OnnxStorage, write_weights
from packhouse_workers.formats.onnx.dialect import BOUNDARY, DIALECT
from packhouse_workers.formats.onnx.merging import merge
from packhouse_workers.formats.onnx.translation import translate
from packhouse_workers.formats.ports import name_features, start_from_zeros
from packhouse_workers.ir.folder import CaptureIndex

_MOST_BYTES = 2 * 10**9
_ONLY_ERRORS = 3
_SETTINGS = {
    "session.save_model_format": "ORT",
    # As for a phone. x86 would turn int8 activations into uint8, whose products can overflow there.
    "session.qdqisint8allowed": "1",
    # That kernel takes four times as long as the sum and the norm do apart.
    "optimization.disable_specified_optimizers": "SkipLayerNormFusion",
}
# Less than the smallest weight that is compressed, which folding would otherwise expand again.
_FOLDING_LIMIT = {"optimization.constant_folding_max_output_size_in_bytes": "2047"}


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    return Onnx


class Onnx(MakersBackend):
    dialect, boundary = DIALECT, BOUNDARY
    storage = OnnxStorage()

    def save(self, methods: Sequence[CompressedMethod], path: Path) -> None:
        models = []
        for each in methods:
            write_weights(each.graph, each.weights, self.storage)
            start_from_zeros(each.graph, each.method, BOUNDARY)
            name_features(each.method, f"{each.method.name}." if len(methods) > 1 else "")
            models.append(translate(each.graph, each.method))
        model = merge(models) if len(models) > 1 else models[0]
        size = sum(each.const_value.nbytes for each in model.graph.initializers.values())
        if size > _MOST_BYTES:
            raise RefusedError(
                f"an .ort holds up to 2 GB, and its weights are {size_text(size)}; compress them"
            )
        interface = Interface(methods=[each.method for each in methods], metadata=self.job.metadata)
        model.metadata_props[INTERFACE_KEY] = interface.model_dump_json()

        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(path)
        options.intra_op_num_threads = 1
        options.log_severity_level = _ONLY_ERRORS
        # The level above lays tensors out for this machine's own CPU.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        is_compressed = any(each.weights for each in methods)
        for key, setting in (_SETTINGS | (_FOLDING_LIMIT if is_compressed else {})).items():
            options.add_session_config_entry(key, setting)
        with tempfile.TemporaryDirectory() as folder:
            ir.save(model, Path(folder, "model.onnx"))
            onnxruntime.InferenceSession(Path(folder, "model.onnx"), options, ["CPUExecutionProvider"])
