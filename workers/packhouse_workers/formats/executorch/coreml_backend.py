"""ExecuTorch's Core ML backend: each method is one delegate that holds a whole Core ML package."""

import copy
import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from executorch import exir
from executorch.backends.apple.coreml.executorchcoreml import flatten_directory_contents
from executorch.exir.lowered_backend_module import LoweredBackendModule

from packhouse_shared.config import CoreMLTarget
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.hashing import hash_path
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_shared.manifest import CapturedMethod
from packhouse_shared.readers.pte_coreml import CORE_ML
from packhouse_workers.capture.routes import export, flexible_spans
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.formats.coreml.backend import CoreML
from packhouse_workers.formats.executorch.embedded import METADATA, MODEL
from packhouse_workers.formats.executorch.program import save
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.program import to_program
from packhouse_workers.repairs.boundary import fit
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.verify.runtime import to_feature


class _Caller(torch.nn.Module):
    def __init__(self, delegate: torch.nn.Module) -> None:
        super().__init__()
        self.delegate = delegate

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.delegate(*tensors)


class CoreMLDelegate(CoreML):
    is_one_package = False

    def __init__(self, job: Conversion) -> None:
        if states := [state.name for method in job.capture.methods for state in method.state]:
            cause = Cause(
                f"ExecuTorch's prebuilt runtimes can't pass state to Core ML: {', '.join(states[:3])}",
                hint="use `format: coreml` or `backend: xnnpack`, or make the state an input and an output",
            )
            raise RefusedError("a model with state can't use `backend: coreml`", [cause])
        shared = {name: value for name, value in job.target if name in CoreMLTarget.model_fields}
        target = CoreMLTarget(format="coreml").model_copy(update=shared | {"format": "coreml"})
        # The delegate passes only tensors, so there are no image inputs and no labels.
        capture, config = copy.copy(job.capture), job.config.model_copy(update={"labels": None})
        capture.index = job.capture.index.model_copy(update={"images": {}})
        super().__init__(dataclasses.replace(job, config=config, target=target, capture=capture))

    def emit(self, methods: Sequence[CompressedMethod]) -> None:
        programs = {}
        for each, source in zip(methods, self.job.capture.methods, strict=True):
            with tempfile.TemporaryDirectory() as work:
                folder = Path(work, "lowered_module")
                self.write_package([each], folder / MODEL)
                each.method.function = None
                programs[source.name] = _calling(self.job, source, each.method, _payload(folder, each.method))
        interface = Interface(methods=[each.method for each in methods], metadata=self.job.metadata)
        edge = exir.to_edge(
            programs,
            constant_methods={INTERFACE_KEY: interface.model_dump_json()},
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
        )
        save(edge.to_executorch(), "coreml", self.job.path, self.converted)


def _payload(folder: Path, method: Method) -> bytes:
    metadata = {
        "inputNames": [port.feature.name for port in method.inputs if port.feature],
        "outputNames": [port.feature.name for port in method.outputs if port.feature],
        # The phone keeps compiled models under this name, so it follows the content.
        "identifier": f"executorch_{hash_path(folder / MODEL)[:32]}",
    }
    (folder / METADATA).write_text(json.dumps(metadata), encoding="utf-8")
    payload: bytes = flatten_directory_contents(str(folder))
    return payload


def _calling(
    job: Conversion, source: CapturedMethod, method: Method, payload: bytes
) -> torch.export.ExportedProgram:
    """The delegate's graph only tells ExecuTorch the shapes of the results."""
    graph = Graph(job.capture.program(source))
    fit(graph, source, CoreML.boundary, Ledger())
    delegate = LoweredBackendModule(to_program(graph), CORE_ML, payload, [])
    example = job.capture.example(source).inputs
    tensors = tuple(to_feature(port, example[port.name]) for port in method.inputs)
    spans = [flexible_spans(port.feature.shape) for port in method.inputs if port.feature]
    # An example of size 1 would fix its axis.
    sized = tuple(
        tensor.new_zeros([axes[axis].max if axis in axes else size for axis, size in enumerate(tensor.shape)])
        for tensor, axes in zip(tensors, spans, strict=True)
    )
    return export(_Caller(delegate), sized, spans)
