"""Compresses the weights of a saved Core ML package, and keeps its program, features and metadata."""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.backend.mil.load import MILProtoExporter
from coremltools.converters.mil.frontend.milproto.load import load_mil_proto
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY

from packhouse_shared.config import CoreMLTarget
from packhouse_shared.config.schemes import Scheme
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.hashing import size_of
from packhouse_workers.compression.apply import assign_schemes
from packhouse_workers.compression.auto.subject import Recipe, Sensitivity, Subject
from packhouse_workers.compression.record import outstanding_weights
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Stored
from packhouse_workers.compression.weights import Weight, is_worth_compressing
from packhouse_workers.formats.backend import Conversion, DirectBackend
from packhouse_workers.formats.coreml import package
from packhouse_workers.formats.coreml.compress import CoreMLStorage, write_weight
from packhouse_workers.formats.coreml.palette_scales import move_palette_scales, operations
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.places import summary
from packhouse_workers.mil.runtime import Emulated
from packhouse_workers.verify.measure import Measurement, measure
from packhouse_workers.verify.runtime import find_method

_SYSTEMS = {6: "ios15", 7: "ios16", 8: "ios17", 9: "ios18", 10: "ios26"}
_RECURRENT = ("lstm", "gru", "rnn")
# For each operator, the operands that may be weights, with the axis of their output channels.
_WEIGHT_OPERANDS = {
    "linear": {"weight": 0},
    "conv": {"weight": 0},
    "conv_transpose": {"weight": 1},
    "gather": {"x": 0},
    "matmul": {"y": -1},
    **{
        name: dict.fromkeys(("weight_ih", "weight_hh", "weight_ih_back", "weight_hh_back"), 0)
        for name in _RECURRENT
    },
}


@dataclass(frozen=True, eq=False)
class _Constant(Weight):
    variable: Any


class _Storage(CoreMLStorage):
    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        return weight.tensor.dtype

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        assert isinstance(weight, _Constant)
        if any(layer.op_type in _RECURRENT for layer in weight.variable.child_ops):
            # Its result can't be scaled, and a table for each channel can outweigh the floats.
            scheme = dataclasses.replace(scheme, scaled=False)
        return Scheme() if scheme.kind == "fp16" and weight.tensor.dtype == torch.float16 else scheme


class SavedPackage(DirectBackend):
    def write(self) -> None:
        self.converted = _compress(self.job, self.job.capture.folder.package)

    def subject(self) -> Subject:
        return _Trials(self.job, self.job.capture.folder.package)


def _compress(job: Conversion, source: Path) -> Converted:
    target = job.target
    assert isinstance(target, CoreMLTarget)
    spec = package.read_spec(source)
    own = _SYSTEMS.get(spec.specificationVersion, "ios26")
    if target.min_os and target.min_os < own:
        raise RefusedError(f"the source needs {own}, so min_os can't be {target.min_os}")
    min_os = target.min_os or max(own, *(scheme.core_ml_needs for scheme in target.schemes))
    converted = Converted(details={"min_os": min_os})

    opset = package.opset(min_os)
    program, storage = _load(spec, source, opset), _Storage(target)
    weights = [weight for function in program.functions.values() for weight in _find_weights(function)]
    schemes = assign_schemes(target, weights, storage, converted)
    compressed = [
        (each, schemes[each], storage.encode(each, schemes[each])) for each in weights if each in schemes
    ]
    converted.details["weights"] = outstanding_weights(compressed)
    for each in compressed:
        _replace(*each)
    move_palette_scales(program)
    for name in ["guard_negative_gather_indices"] * (own < "ios17" <= min_os) + ["dead_code_elimination"]:
        PASS_REGISTRY[f"common::{name}"](program)

    package.weights_folder(job.path).mkdir(parents=True)
    written = MILProtoExporter(program, str(package.weights_folder(job.path)), opset).export()
    for name, function in written.functions.items():
        # Flexible shapes and the like are in the attributes, which loading leaves out.
        for key, attribute in spec.mlProgram.functions[name].attributes.items():
            function.attributes[key].CopyFrom(attribute)
        spec.mlProgram.functions[name].CopyFrom(function)
    spec.specificationVersion = int(opset)
    package.save(spec, job.path, {**spec.description.metadata.userDefined, **job.config.metadata})
    return converted


def _load(spec: Any, source: Path, opset: Any) -> Any:
    """Its functions in the order of their names, as a protobuf map has none."""
    package.restart_names()
    try:
        program = load_mil_proto(spec.mlProgram, opset, str(package.weights_folder(source)))
    except (ValueError, TypeError, KeyError, AssertionError, NotImplementedError, AttributeError) as error:
        hint = "set min_os to the package's own, or start from the uncompressed package"
        raise RefusedError(
            "coremltools can't load this program", [Cause(summary(error), hint=hint)]
        ) from None
    program.functions = dict(sorted(program.functions.items()))
    return program


def _find_weights(function: Any) -> list[_Constant]:
    weights = {}
    for operation in operations(function):
        for operand, axis in _WEIGHT_OPERANDS.get(operation.op_type, {}).items():
            variable = operation.inputs.get(operand)
            if (
                variable is None
                or variable.op is None
                or variable.op.op_type != "const"
                or variable.consuming_blocks
            ):
                continue
            if variable.rank > 1 and is_worth_compressing(tensor := torch.tensor(variable.val)):
                is_transposed = operation.op_type == "matmul" and operation.transpose_y.val
                weights[variable] = _Constant(
                    variable.name, tensor, (axis - int(is_transposed)) % tensor.dim(), variable
                )
    return list(weights.values())


def _replace(weight: _Constant, scheme: Scheme, stored: Stored) -> None:
    operation = weight.variable.op
    block = operation.enclosing_block
    with block, mb.set_before_op(operation):
        new = write_weight(stored, f"{weight.name}_{scheme.kind}", weight.tensor.dtype)
        block.replace_uses_of_var_after_op(
            operation, weight.variable, new, no_check_var_types=True, force_replace=True
        )


class _Trials:
    """With no graph to differentiate, layers count as equally sensitive, and each trial is a package."""

    corrects_bias = corrects_rounding = judges_on_unseen = False

    def __init__(self, job: Conversion, source: Path) -> None:
        self._job, self._source = job, source
        self.storage: Storage = _Storage(job.target)
        spec = package.read_spec(source)
        program = _load(spec, source, ct.target(spec.specificationVersion))
        self.weights = [_find_weights(function) for function in program.functions.values()]

    def other_bytes(self) -> int:
        return max(size_of(self._source) - sum(each.tensor.nbytes for own in self.weights for each in own), 0)

    def sensitivities(self) -> dict[Weight, Sensitivity]:
        return {weight: Sensitivity.relative(weight) for own in self.weights for weight in own}

    def measure(self, recipe: Recipe) -> list[Measurement]:
        job, overrides = self._job, {name: str(scheme) for name, scheme in recipe.items()}
        target = job.target.model_copy(update={"compression": "none", "overrides": overrides})
        with tempfile.TemporaryDirectory() as work:
            path = Path(work, job.path.name)
            _compress(dataclasses.replace(job, target=target, path=path), self._source)
            runtime = Emulated(path)
            return [
                measure(
                    runtime, find_method(runtime, each.name), job.capture.samples(each, calibration_only=True)
                )
                for each in job.capture.methods
            ]
