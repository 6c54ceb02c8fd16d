"""The child process that loads a model and fills a capture folder."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config import BuildConfig, Input
from packhouse_shared.config.tasks import TaskConfig
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import Dimension, Port, Tensor
from packhouse_shared.manifest import CapturedMethod
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.inputs import SettledMethod, settle
from packhouse_workers.capture.logged_calls import operator_calls
from packhouse_workers.capture.preprocessing import add_stock_samples, check_images, fit_tokenizer
from packhouse_workers.capture.routes import capture_program
from packhouse_workers.capture.samples import Sampler
from packhouse_workers.capture.tasked import TaskedModel
from packhouse_workers.ir.archive import save_program
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.ir.places import Places, module_path
from packhouse_workers.ir.tensors import dtype_name, write_arrays
from packhouse_workers.ir.weights import WeightWriter
from packhouse_workers.sandbox import progress
from packhouse_workers.sources.load import load_source
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.image_processors import as_written
from packhouse_workers.sources.samples.labels import model_labels
from packhouse_workers.sources.stand_ins import watching_stand_ins
from packhouse_workers.tasks import suitable_task


def outline(config: dict[str, Any], root: str, model_folder: str | None, finds_task: bool) -> dict[str, Any]:
    """The task that suits the model, and each method's inputs as a config writes them."""
    build, folder = BuildConfig.model_validate(config), Path(model_folder) if model_folder else None
    model = load_source(build, Path(root), folder)
    if finds_task and not build.task and (name := suitable_task(model)):
        build.task = TaskConfig(name=name)
    if build.task:
        tasked = TaskedModel(model, build, Path(root), Path.cwd(), Path.cwd())
        methods = tasked.methods if tasked.task_class.compares_tensors else []
    else:
        methods = settle(model, build, Path(root))
    inputs = {each.source.name: {spec.name: _written(spec) for spec in each.inputs} for each in methods}
    return {"task": build.task and build.task.name, "inputs": inputs}


def _written(spec: InputSpec) -> dict[str, Any]:
    written = Input(shape=spec.shape, dtype=spec.dtype and dtype_name(spec.dtype)).model_dump(
        exclude_none=True
    )
    return {"shape": written["shape"], "image": as_written(spec.image)} if spec.image else written


def capture(config: dict[str, Any], root: str, model_folder: str | None) -> dict[str, Any]:
    build, out = BuildConfig.model_validate(config), CaptureFolder(Path.cwd())
    with watching_stand_ins(Path(root)), tempfile.TemporaryDirectory() as scratch:
        progress(message="loading the model")
        model = load_source(build, Path(root), Path(model_folder) if model_folder else None)
        with torch.no_grad():
            index = (_capture_task if build.task else _capture_plain)(
                model, build, Path(root), out, Path(scratch)
            )
    if index.labels:
        text = "".join(f"{label}\n" for label in index.labels)
        (out.assets / "labels.txt").write_text(text, encoding="utf-8")
    return index.model_dump(mode="json")


def _capture_task(
    source: SourceModel, build: BuildConfig, root: Path, out: CaptureFolder, scratch: Path
) -> CaptureIndex:
    _copy_assets(source, out)
    tasked = TaskedModel(source, build, root, out.assets, scratch)
    check_images(source, tasked.methods)
    tasked.add_samples()
    index = _capture_methods(tasked.model, tasked.methods, build, root, out)
    progress(message="asking the source for its own answers")
    tasked.record(out, index)
    return index


def _capture_plain(
    model: SourceModel, build: BuildConfig, root: Path, out: CaptureFolder, scratch: Path
) -> CaptureIndex:
    _copy_assets(model, out)
    methods = settle(model, build, root)
    first, own = methods[0], build.methods.get(methods[0].source.name)
    check_images(model, methods)
    tokenizer = fit_tokenizer(model, first, out.assets)
    wants_stock = bool(model.folder) and not (build.samples or (own and own.samples))
    is_stock = wants_stock and add_stock_samples(model, first, scratch)
    index = _capture_methods(model, methods, build, root, out)
    index.is_stock, index.tokenizer = is_stock, tokenizer
    classes = index.methods[0].outputs[0].shape[-1:]
    if build.labels:
        index.labels = model_labels(model, build, root)
        if classes != [len(index.labels)]:
            raise InputError(
                f"labels: there are {len(index.labels)}, but the first output's last axis is {classes}"
            )
    return index


def _capture_methods(
    model: SourceModel, methods: list[SettledMethod], build: BuildConfig, root: Path, out: CaptureFolder
) -> CaptureIndex:
    index = CaptureIndex(methods=[], samples={}, labels=model.labels, warnings=model.warnings)
    out.samples.mkdir()
    weights = WeightWriter()
    for method in methods:
        _capture_method(model, method, build, root, out, index, weights)
    weights.save(out.weights)
    _check_state_is_private(index.methods)
    if model.package:
        shutil.copytree(model.package, out.package, copy_function=shutil.copyfile)
    if model.script:
        shutil.copyfile(model.script, out.script)
    return index


def _capture_method(
    model: SourceModel,
    method: SettledMethod,
    build: BuildConfig,
    root: Path,
    out: CaptureFolder,
    index: CaptureIndex,
    weights: WeightWriter,
) -> None:
    name = method.source.name
    flat = FlatMethod(model.module, method)
    places = Places(flat, root)
    sampler = Sampler(flat, method, build.seed, places)
    example = sampler.example()
    captured = CapturedMethod(name=name, inputs=[], outputs=[], route="torchscript")

    if model.package:
        captured.route = "package"
    else:
        progress(message=f"exporting {name}")
        try:
            program, captured.route = capture_program(flat, method.inputs, example, places)
        except RefusedError as refusal:
            # Some formats take TorchScript as it is, with its control flow.
            if not model.script:
                # It imports the converters, which a capture otherwise does without.
                from packhouse_workers.stages.forecast import unsupported_on_example

                known = {cause.source for cause in refusal.causes}
                later = unsupported_on_example(flat, example, places, build.targets)
                refusal.causes += [cause for cause in later if cause.source not in known]
                raise
            index.export_causes += refusal.causes
        else:
            captured.state = _state(program)
            captured.operators = operator_calls(program.graph)
            save_program(program, out.program(name), weights)

    progress(message=f"running {name} on its samples")
    infos, results = index.samples.setdefault(name, []), []
    for number, sample in enumerate(sampler.samples(stateful=bool(captured.state))):
        write_arrays(out.inputs(name, number), sample.inputs)
        write_arrays(out.outputs(name, number), dict(zip(flat.output_names, sample.outputs, strict=True)))
        infos.append(sample.info)
        results.append([(output.dtype, output.shape) for output in sample.outputs])
    if len(infos) < 2:
        raise InputError(
            f"inputs: {name} rejects generated values; give `samples`, or a `range` for each input"
        )

    for spec in method.inputs:
        assert spec.dtype and spec.shape is not None
        captured.inputs.append(Port(name=spec.name, dtype=dtype_name(spec.dtype), shape=spec.shape))
        if spec.image:
            index.images[spec.name] = spec.image.color
    for output, seen in zip(flat.output_names, zip(*results, strict=True), strict=True):
        sizes = zip(*(shape for _, shape in seen), strict=False)
        shape: list[Dimension] = [each[0] if len(set(each)) == 1 else None for each in sizes]
        captured.outputs.append(Port(name=output, dtype=dtype_name(seen[0][0]), shape=shape))
    index.methods.append(captured)
    index.warnings += method.warnings + sampler.warnings


def _state(program: torch.export.ExportedProgram) -> list[Tensor]:
    values = {**program.constants, **program.state_dict}
    return [
        Tensor(
            name=module_path(name) or name, dtype=dtype_name(values[name].dtype), shape=[*values[name].shape]
        )
        for name in program.graph_signature.buffers_to_mutate.values()
    ]


def _check_state_is_private(methods: list[CapturedMethod]) -> None:
    names = [state.name for method in methods for state in method.state]
    if shared := sorted({name for name in names if names.count(name) > 1}):
        raise RefusedError(f"several methods write {', '.join(shared)}, but each method has state of its own")


def _copy_assets(model: SourceModel, out: CaptureFolder) -> None:
    out.assets.mkdir()
    for file in model.assets:
        shutil.copyfile(file, out.assets / file.name)
