"""TorchScript that branches on its data has no graph. coremltools' own front end keeps its control flow."""

import shutil
import traceback
from typing import Any

import coremltools as ct
import numpy as np
import torch

from packhouse_shared.config import CoreMLTarget
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.formats.coreml import features, package
from packhouse_workers.ir.places import summary
from packhouse_workers.repairs.boundary import Boundary, with_feature
from packhouse_workers.repairs.ledger import Ledger


def convert_script(job: Conversion, boundary: Boundary, opset: Any, ledger: Ledger) -> tuple[Any, Method]:
    """Writes the weights, and gives the spec."""
    assert isinstance(job.target, CoreMLTarget)
    source, refusals = job.capture.methods[0], job.capture.index.export_causes
    if (
        len(job.capture.methods) > 1
        or source.name != "forward"
        or job.capture.index.images
        or job.target.compression != "none"
    ):
        raise RefusedError("with control flow, Core ML takes only a plain `forward`, uncompressed", refusals)
    inputs, outputs = (
        [with_feature(port, boundary, ledger) for port in ports] for ports in (source.inputs, source.outputs)
    )
    method = Method(name=source.name, inputs=inputs, outputs=outputs, function="main")
    features.name_features(method)
    described, _ = features.input_types(method, {}, opset >= ct.target.iOS18)

    # Without a graph, fp32 can't be kept for single operators.
    in_fp32 = job.target.precision == "fp32" or (
        Remedy.KEEP_FP32 in job.remedies and ledger.allows("keep-fp32")
    )
    if in_fp32 and job.target.precision == "fp16":
        ledger.note("keep-fp32", "every operator")
    try:
        model = ct.convert(
            torch.jit.freeze(job.capture.script()),
            inputs=[
                ct.TensorType(each.name, each.shape, dtype=np.dtype(port.feature.dtype).type)
                for each, port in zip(described, inputs, strict=True)
                if port.feature
            ],
            outputs=[
                ct.TensorType(port.feature.name, dtype=np.dtype(port.feature.dtype).type)
                for port in outputs
                if port.feature
            ],
            minimum_deployment_target=opset,
            compute_precision=ct.precision.FLOAT32 if in_fp32 else ct.precision.FLOAT16,
            skip_model_load=True,
        )
    except MemoryError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RefusedError(
            "Core ML can't convert this TorchScript", [*refusals, Cause(summary(error))]
        ) from None
    package.weights_folder(job.path).mkdir(parents=True)
    if model.weights_dir:
        shutil.copytree(model.weights_dir, package.weights_folder(job.path), dirs_exist_ok=True)
    spec = model.get_spec()
    features.write_shapes(spec.description, described)
    return spec, method
