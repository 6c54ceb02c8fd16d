"""Writes graphs as a Core ML package."""

import packhouse_workers.formats.coreml.quick_import  # noqa: F401

# isort: split
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import coremltools as ct
import torch
from coremltools.converters.mil.mil import Program

from packhouse_shared.config import CoreMLTarget, Target
from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Interface, Method
from packhouse_shared.task_file import read_task_file
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.compression.record import largest_errors
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.formats.backend import AnyBackend, Conversion, DirectBackend, GraphBackend
from packhouse_workers.formats.coreml import features, package, text_model
from packhouse_workers.formats.coreml.classifier import add_classifier, preview_metadata
from packhouse_workers.formats.coreml.compress import CoreMLStorage
from packhouse_workers.formats.coreml.compress_package import SavedPackage
from packhouse_workers.formats.coreml.diagnose import load_in_fp32
from packhouse_workers.formats.coreml.function import build_function
from packhouse_workers.formats.coreml.layer_errors import fp16_errors
from packhouse_workers.formats.coreml.ops import DIALECT
from packhouse_workers.formats.coreml.precision import choose_fp32
from packhouse_workers.formats.coreml.scripted import convert_script
from packhouse_workers.formats.coreml.site import Scope
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.graph import Graph
from packhouse_workers.repairs.boundary import Boundary
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import legalize
from packhouse_workers.sandbox import progress
from packhouse_workers.verify.runtime import Runtime

_MOST_NAMED = 5
BOUNDARY = Boundary(range(1, 6), lambda dtype: torch.float32 if dtype.is_floating_point else torch.int32)


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    if any(method.route == "package" for method in index.methods):
        return SavedPackage
    return Scripted if index.export_causes else CoreML


class CoreML(GraphBackend):
    dialect, boundary = DIALECT, BOUNDARY
    # Whether the methods share a package, as its functions.
    is_one_package = True

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        assert isinstance(job.target, CoreMLTarget)
        self.storage = CoreMLStorage(job.target)
        min_os = _min_os(job.capture.methods, job.target, self.is_one_package)
        self._opset = package.opset(min_os)
        self.converted.details = {"min_os": min_os, "precision": job.target.precision}
        self.converted.calibrated = Remedy.KEEP_FP32 in job.remedies
        task = read_task_file(job.capture.folder.assets)
        self._is_for_swift = bool(task and task.task == "text-generation")
        if self._is_for_swift:
            self.dialect = text_model.KEEPING_ATTENTION  # type: ignore[misc]

    def load_trial(self, graph: Graph, method: Method, folder: Path) -> Runtime:
        legalize(graph, DIALECT, Ledger())  # A trial is a fork, and takes the model's own inputs.
        return load_in_fp32(self._opset, graph, method, folder)

    def emit(self, methods: Sequence[CompressedMethod]) -> None:
        self.write_package(methods, self.job.path)

    def write_package(self, compressed: Sequence[CompressedMethod], path: Path) -> None:
        # The model's own integers may need a later system than the default.
        needs = max((each.scheme.core_ml_needs for one in compressed for each in one.weights), default="")
        if needs > self.converted.details["min_os"]:
            self.converted.details["min_os"], self._opset = needs, package.opset(needs)
        package.restart_names()
        program, methods = Program(), [each.method for each in compressed]
        for each in compressed:
            each.method.function = each.method.name if len(methods) > 1 else "main"
            program.add_function(each.method.function, self._function(each, len(methods) > 1))
        program.default_function_name = methods[0].function
        program.export_as_multifunction = len(methods) > 1

        progress(message="saving")
        classifier = add_classifier(self.job, program, methods, self.converted)
        _save(self, package.serialize(program, self._opset, path, classifier), methods, path)

    def _function(self, compressed: CompressedMethod, is_one_of_several: bool) -> Any:
        job, graph, method, weights = self.job, compressed.graph, compressed.method, compressed.weights
        is_half = self.storage.computes_in_half
        if Remedy.KEEP_FP32 in job.remedies:
            for each in weights:
                graph.constants[each.weight.node] = each.stored.expanded().to(each.weight.tensor.dtype)
        in_fp32 = choose_fp32(job, graph, method, self.ledger) if is_half else set(graph.operations())
        if is_half and not weights:
            clamps = self.ledger.allows("clamp-constants")
            errors = fp16_errors(graph, method, job.capture.example(method), in_fp32, clamps)
            for name, earlier in self.converted.details.get("fp16_errors", {}).items():
                errors[name] = max(errors.get(name, 0), earlier or 0)
            self.converted.details["fp16_errors"] = largest_errors(errors)

        progress(message=f"writing {method.name} as MIL")
        if self._is_for_swift:
            in_fp32 = text_model.fit_to_swift(graph, method, in_fp32, self.ledger)
        stored = {each.weight.node: each.stored for each in weights}
        scope = Scope(graph, self.ledger, in_fp32, stored, is_one_of_several)
        function = build_function(scope, method, features.name_features(method), self._opset)
        described, warnings = features.input_types(
            method, job.capture.index.images, self._opset >= ct.target.iOS18
        )
        function.set_input_types(tuple(described))
        self.converted.warnings += warnings
        if long := [state.name for state in method.state if state.dtype == "int64"]:
            self.converted.warnings.append(
                f"Core ML counts in 32 bits, and on some processors only to 2^24 exactly: {', '.join(long)}"
            )
        return function


class Scripted(DirectBackend):
    def write(self) -> None:
        job = self.job
        assert isinstance(job.target, CoreMLTarget)
        min_os = _min_os(job.capture.methods, job.target, is_one_package=True)
        self.converted.details = {"min_os": min_os, "precision": job.target.precision}
        package.restart_names()
        spec, method = convert_script(job, BOUNDARY, package.opset(min_os), self.ledger)
        _save(self, spec, [method], job.path)


def _save(backend: AnyBackend, spec: Any, methods: list[Method], path: Path) -> None:
    interface = Interface(methods=methods).model_dump_json()
    package.save(spec, path, preview_metadata(spec) | backend.job.metadata | {INTERFACE_KEY: interface})
    for repair in backend.ledger.repairs():
        if repair.name == "keep-fp32":
            # There can be hundreds; the repair lists them all.
            named = "; ".join(repair.operators[:_MOST_NAMED])
            others = len(repair.operators) - _MOST_NAMED
            more = f"; and {others} more, which the keep-fp32 repair lists" if others > 0 else ""
            backend.converted.warnings.append(
                f"these stay in fp32, and so leave the Neural Engine: {named}{more}"
            )


def _min_os(methods: Sequence[Method], target: CoreMLTarget, is_one_package: bool) -> str:
    needs = {
        "a model with state": "ios18" if any(method.state for method in methods) else None,
        "a package with several methods": "ios18" if is_one_package and len(methods) > 1 else None,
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
