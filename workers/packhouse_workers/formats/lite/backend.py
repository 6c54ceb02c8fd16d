"""Makes a frozen .ptl file, and its operator list."""

import json
import keyword
import re
from dataclasses import asdict
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils.mobile_optimizer import optimize_for_mobile

from packhouse_shared.config import Target
from packhouse_shared.config.targets import LiteTarget
from packhouse_shared.formats import OPERATOR_LIST
from packhouse_shared.interface import INTERFACE_KEY, Feature, Interface, Method, Port
from packhouse_shared.manifest import Repair
from packhouse_shared.operators.app import select
from packhouse_shared.operators.needs import TRACE_KEY, Needs, Trace
from packhouse_shared.operators.sources import read_package
from packhouse_shared.operators.versions import oldest_lite_release
from packhouse_shared.operators.writing import list_text
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats.backend import AnyBackend, Conversion, DirectBackend
from packhouse_workers.formats.lite import int8
from packhouse_workers.formats.lite.run import LiteRuntime, use_phone_kernels
from packhouse_workers.formats.lite.saving import NATIVE_BYTECODE, constants_to_attributes, refusal, serialize
from packhouse_workers.formats.lite.scripting import script_programs
from packhouse_workers.formats.lite.trace import trace
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.nodes import overloads
from packhouse_workers.ir.selection import computed_from
from packhouse_workers.ir.tensors import distinct_names
from packhouse_workers.repairs.attention import spelled_out
from packhouse_workers.verify.runtime import call

aten = torch.ops.aten
_MOST_SAMPLES_TRACED = 16
_FLOAT_ACTIVATIONS = "float-activations"
_INTEGERS = (torch.int8, torch.uint8)
_ROUNDINGS = overloads(
    aten.round, aten.fake_quantize_per_tensor_affine, aten.fake_quantize_per_channel_affine
)
# What the generated TorchScript refers to, and so no argument may be called.
_RESERVED = ("self", "torch", "int", "float", "bool", "complex", "min", "max", "Tensor", *keyword.kwlist)


class Lite(DirectBackend):
    def write(self) -> None:
        _write(self.job, self.converted)


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    return Lite


def _write(job: Conversion, result: Converted) -> None:
    target = job.target
    assert isinstance(target, LiteTarget)
    use_phone_kernels()
    interface = Interface(methods=[_with_features(method) for method in job.capture.methods])
    names = [method.name for method in interface.methods]

    module = job.capture.script()
    result.details["route"] = "torchscript"
    if (
        module is None
        or job.capture.index.images
        or any(_skips_arguments(module, each) for each in interface.methods)
    ):
        programs = {each.name: (each, spelled_out(job.capture.program(each))) for each in interface.methods}
        if target.compression != "int8" and any(_rounds_weights(each) for _, each in programs.values()):
            result.warnings.append(
                "the model rounds its weights as it runs, and they are stored as floats; "
                "convert it to integers first, or give the target `compression: int8`"
            )
        module = script_programs(programs)
        result.details["route"] = "export"
    # Freezing would multiply a quantized model's integers out.
    integers = [name for name, each in module.named_buffers(recurse=False) if each.dtype in _INTEGERS]
    module = _frozen(module, names + integers)
    result.details["optimization"] = "freeze"
    if target.compression == "int8":
        _compress(job, module, names, result)
    elif torch._C._is_xnnpack_enabled() and "forward" in names:
        module = optimize_for_mobile(module, preserved_methods=names + integers)
        result.details["optimization"] = "optimize_for_mobile"
    if target.bytecode_version < NATIVE_BYTECODE:
        constants_to_attributes(module, names)

    extra = {INTERFACE_KEY: interface.model_dump_json()}
    job.path.write_bytes(serialize(module, target.bytecode_version, extra))
    # The trace is of the saved file, and travels inside it.
    extra[TRACE_KEY] = json.dumps(asdict(_traced(job)))
    job.path.write_bytes(serialize(module, target.bytecode_version, extra))

    needs = read_package(job.path)
    job.path.with_name(OPERATOR_LIST).write_text(list_text(select([needs]).lite))
    _report(needs, target, result)


def _with_features(source: Method) -> Method:
    """The lite interpreter takes every dtype and shape as it is."""

    def carried(ports: list[Port], names: list[str]) -> list[Port]:
        features = (
            Feature(name=name, dtype=port.dtype, shape=port.shape)
            for port, name in zip(ports, names, strict=True)
        )
        return [port.model_copy(update={"feature": each}) for port, each in zip(ports, features, strict=True)]

    words = (re.sub(r"\W", "_", port.name, flags=re.ASCII) for port in source.inputs)
    arguments = distinct_names((word if word[:1].isalpha() else f"input_{word}" for word in words), _RESERVED)
    outputs = carried(source.outputs, [port.name for port in source.outputs])
    return Method(
        name=source.name, inputs=carried(source.inputs, arguments), outputs=outputs, state=source.state
    )


def _skips_arguments(module: torch.jit.ScriptModule, method: Method) -> bool:
    """The lite interpreter takes arguments only in order."""
    declared = [argument.name for argument in module._c._get_method(method.name).schema.arguments[1:]]
    return any(
        port.name in declared and declared.index(port.name) != index
        for index, port in enumerate(method.inputs)
    )


def _rounds_weights(program: ExportedProgram) -> bool:
    """As a model does in quantization-aware training."""
    graph, inputs = program.graph, program.graph_signature.user_inputs
    changing = computed_from(graph, {node for node in graph.nodes if node.name in inputs})
    return any(node.target in _ROUNDINGS and node not in changing for node in graph.nodes)


def _frozen(module: Any, kept: list[str]) -> Any:
    if not module._c.hasattr("training"):
        return module
    try:
        return torch.jit.freeze(module, preserved_attrs=[name for name in kept if name != "forward"])
    except RuntimeError as error:
        raise refusal("TorchScript can't freeze this model", error) from None


def _compress(job: Conversion, module: torch.jit.ScriptModule, methods: list[str], result: Converted) -> None:
    repairing = Remedy.SPARE_ACTIVATIONS in job.remedies and not {_FLOAT_ACTIVATIONS, "all"} & set(
        job.target.skip_repairs
    )
    layers = result.details["int8_layers"] = int8.quantize(module, methods, int8_activations=not repairing)
    if not layers:
        result.warnings.append("no weight is large enough to store as int8")
    elif repairing:
        detail = "int8 activations missed the gates, so linear layers keep int8 weights and compute in float"
        result.repairs.append(Repair(name=_FLOAT_ACTIVATIONS, detail=detail, operators=["aten::linear"]))


def _traced(job: Conversion) -> Trace:
    samples = [job.capture.samples(method)[:_MOST_SAMPLES_TRACED] for method in job.capture.methods]

    def load_and_run() -> None:
        runtime = LiteRuntime(job.path)
        for method, its_samples in zip(runtime.interface.methods, samples, strict=True):
            for sample in its_samples:
                if sample.info.fresh:
                    runtime.reset()
                call(runtime, method, sample.inputs)

    return trace(load_and_run)


def _report(needs: Needs, target: LiteTarget, result: Converted) -> None:
    assert needs.trace and needs.bytecode_version and needs.operator_version
    result.operators, result.backends = needs.operators, needs.backends
    oldest = oldest_lite_release(needs.bytecode_version, needs.operator_version)
    result.details |= {
        "bytecode_version": needs.bytecode_version,
        "operator_version": needs.operator_version,
        "custom_classes": needs.custom_classes,
        "traced_operators": needs.trace.operators,
        "traced_on": needs.trace.traced_on,
        "kernel_dtypes": "all",
    }
    if target.bytecode_version < NATIVE_BYTECODE and oldest != oldest_lite_release(needs.bytecode_version, 0):
        result.warnings.append(
            f"its operators are of version {needs.operator_version}, "
            f"so it needs PyTorch Mobile {oldest} or later, whatever its bytecode"
        )
