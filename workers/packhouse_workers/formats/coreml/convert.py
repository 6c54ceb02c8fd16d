"""Converts a capture to a Core ML package."""

from functools import partial
from typing import Any

import coremltools as ct
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Program

from packhouse_shared.config import CoreMLTarget
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_workers.compression.apply import Compressed, compress_graphs
from packhouse_workers.compression.auto import Graphs, convert_to_budget
from packhouse_workers.compression.record import largest_errors
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.formats.coreml import features, package
from packhouse_workers.formats.coreml.compress import CoreMLStorage
from packhouse_workers.formats.coreml.compress_package import compress_package
from packhouse_workers.formats.coreml.diagnose import load_in_fp32
from packhouse_workers.formats.coreml.function import build_function
from packhouse_workers.formats.coreml.layer_errors import fp16_errors
from packhouse_workers.formats.coreml.ops import DIALECT
from packhouse_workers.formats.coreml.precision import choose_fp32
from packhouse_workers.formats.coreml.scripted import convert_script
from packhouse_workers.formats.coreml.site import Scope
from packhouse_workers.formats.protocol import Conversion, Converted
from packhouse_workers.ir.graph import Graph
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.prepare import prepare
from packhouse_workers.sandbox import progress

BOUNDARY = Boundary(range(1, 6), lambda dtype: torch.float32 if dtype.is_floating_point else torch.int32)


def convert(job: Conversion) -> Converted:
    target = job.target
    assert isinstance(target, CoreMLTarget)
    package.restart_names()
    if job.capture.methods[0].route == "package":
        return compress_package(job, job.capture.folder.package)
    min_os = _min_os(job, target)
    opset = ct.target[min_os.replace("ios", "iOS")]
    ledger = Ledger(target.skip_repairs)
    if target.compression == AUTO:
        return convert_to_budget(job, search_subject(job), convert)
    converted = Converted(details={"min_os": min_os, "precision": target.precision}, calibrated=job.diagnose)

    if job.capture.index.export_causes:
        spec, method = convert_script(job, BOUNDARY, opset, ledger)
        methods = [method]
    else:
        spec, methods = _convert_graphs(job, opset, ledger, converted)
    metadata = {"version": job.config.version, **job.config.metadata}
    package.save(spec, job.path, metadata | {INTERFACE_KEY: Interface(methods=methods).model_dump_json()})
    converted.repairs = ledger.repairs()
    for repair in converted.repairs:
        if repair.name == "keep-fp32":
            converted.warnings.append(
                f"these stay in fp32, and so leave the Neural Engine: {'; '.join(repair.operators)}"
            )
    return converted


def search_subject(job: Conversion) -> Graphs:
    prepared = prepare(job.capture, DIALECT, BOUNDARY, Ledger(job.target.skip_repairs))
    return Graphs(job, prepared, CoreMLStorage(job.target))


def _convert_graphs(
    job: Conversion, opset: Any, ledger: Ledger, converted: Converted
) -> tuple[Any, list[Method]]:
    prepared = prepare(job.capture, DIALECT, BOUNDARY, ledger)
    for graph, method in prepared if job.diagnose else ():
        Diagnosis(job, graph, method, DIALECT, BOUNDARY, ledger).mend(partial(load_in_fp32, opset))
    compressed = compress_graphs(job, prepared, CoreMLStorage(job.target), converted)

    program = Program()
    for (graph, method), weights in zip(prepared, compressed, strict=True):
        method.function = method.name if len(prepared) > 1 else "main"
        program.add_function(
            method.function, _function(job, graph, method, weights, opset, ledger, converted)
        )
    methods = [method for _, method in prepared]
    program.default_function_name = methods[0].function
    program.export_as_multifunction = len(methods) > 1

    progress(message="saving")
    return package.serialize(program, opset, job.path, _classifier(job, program, methods, converted)), methods


def _function(
    job: Conversion,
    graph: Graph,
    method: Method,
    weights: list[Compressed],
    opset: Any,
    ledger: Ledger,
    converted: Converted,
) -> Any:
    assert isinstance(job.target, CoreMLTarget)
    is_half = job.target.precision == "fp16"
    for each in weights if job.diagnose else ():
        graph.constants[each.weight.node] = each.stored.expanded().to(each.weight.tensor.dtype)
    compressed = {each.weight.node: each.stored for each in weights}
    in_fp32 = choose_fp32(job, graph, method, ledger) if is_half else set(graph.operations())
    if is_half and not weights:
        errors = fp16_errors(
            graph, method, job.capture.example(method), in_fp32, ledger.allows("clamp-constants")
        )
        for name, earlier in converted.details.get("fp16_errors", {}).items():
            errors[name] = max(errors.get(name, 0), earlier)
        converted.details["fp16_errors"] = largest_errors(errors)

    progress(message=f"writing {method.name} as MIL")
    state_names = features.name_features(method)
    function = build_function(Scope(graph, ledger, in_fp32, compressed), method, state_names, opset)
    described, warnings = features.input_types(method, job.capture.index.images, opset >= ct.target.iOS18)
    function.set_input_types(tuple(described))
    converted.warnings += warnings
    if exact := [state.name for state in method.state if "float" not in state.dtype]:
        converted.warnings.append(
            f"Core ML holds state in fp16, which counts only up to 2,048: {', '.join(exact)}"
        )
    return function


def _min_os(job: Conversion, target: CoreMLTarget) -> str:
    methods = job.capture.methods
    needs = {
        "a model with state": "ios18" if any(method.state for method in methods) else None,
        "a package with several methods": "ios18" if len(methods) > 1 else None,
        "its compression": max((scheme.core_ml_needs for scheme in target.schemes), default=None),
    }
    if not target.min_os:
        several_lists = any(features.enumerated_inputs(method) > 1 for method in methods)
        return max("ios18" if several_lists else "ios17", *(lowest or "" for lowest in needs.values()))
    causes = [
        Cause(f"{what} needs {lowest}", hint=f"set min_os: {lowest}")
        for what, lowest in needs.items()
        if lowest and target.min_os < lowest
    ]
    if causes:
        raise RefusedError(f"{target.min_os} can't run this package", causes)
    return target.min_os


def _classifier(job: Conversion, program: Any, methods: list[Method], converted: Converted) -> Any:
    """Adds the label outputs that Vision reads. The scores stay an output too."""
    if not job.config.labels:
        return None
    scores, labels = methods[0].outputs[0].feature, job.capture.index.labels
    assert scores
    if len(methods) > 1 or any(size != 1 for size in scores.shape[:-1]) or len(set(labels)) < len(labels):
        converted.warnings.append(
            "the labels are only in assets/: "
            "a Core ML classifier needs one method, one row of scores and distinct labels"
        )
        return None
    # The classifier takes the place of the output that it reads, so it gets a copy.
    with program.functions["main"] as function:
        copy = mb.identity(x=function.outputs[0], name=f"{scores.name}_by_label")
        function.set_outputs([*function.outputs, copy])
    return ct.ClassifierConfig(labels, predicted_probabilities_output=copy.name)
