"""Settles each method's inputs from the source's defaults, the config and the samples."""

import difflib
from dataclasses import dataclass, field, replace
from numbers import Number
from pathlib import Path

import torch

from packhouse_shared.config import BuildConfig, Input
from packhouse_shared.config.files import locate
from packhouse_shared.config.load import read_labels
from packhouse_shared.config.sample_files import list_items, needs_preprocessing
from packhouse_shared.config.samples import batch_size, common_count, divide, match_arrays
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Dimension
from packhouse_workers.capture.numbers import why_fixed
from packhouse_workers.capture.sizes import plan_shapes
from packhouse_workers.ir.tensors import Tensors, cast_losslessly, read_arrays, torch_dtype
from packhouse_workers.sources.generate import fit, generate_sample
from packhouse_workers.sources.model import InputSpec, SourceMethod, SourceModel
from packhouse_workers.sources.samples import in_batches, preprocess
from packhouse_workers.sources.samples.labels import (
    Labels,
    labels_of_arrays,
    labels_of_items,
    take_label_arrays,
)


@dataclass
class SettledMethod:
    source: SourceMethod
    inputs: list[InputSpec]
    # The source's own name for each input, in the same order.
    arguments: list[str]
    output_names: list[str]
    # May lack inputs that the samples file left out.
    real_samples: list[Tensors]
    # For each real sample, where any is labelled.
    labels: list[Labels] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The numbers of the real samples that the sampler keeps for calibration.
    learnt: set[int] = field(default_factory=set)
    # The config says `samples: generated`.
    accepts_noise: bool = False


def settle(model: SourceModel, config: BuildConfig, root: Path) -> list[SettledMethod]:
    """Top-level `inputs` apply to every method that has them; `samples` and `outputs` to the first."""
    taken = {spec.name for method in model.methods for spec in (*method.inputs, *method.numbers)}
    settled = []
    for index, method in enumerate(model.methods):
        own = config.methods.get(method.name)
        prefix = f"methods.{method.name}."
        names = {spec.name for spec in (*method.inputs, *method.numbers)}
        given = {
            name: (f"inputs.{name}", spec)
            for name, spec in config.inputs.items()
            if name in names or (index == 0 and name not in taken)
        }
        given |= {
            name: (f"{prefix}inputs.{name}", spec) for name, spec in (own.inputs if own else {}).items()
        }
        key, section = (f"{prefix}samples", own) if own and own.samples else ("samples", config)
        typed = section.samples_path if index == 0 or section is own else None
        path = locate(root, typed) if typed else None
        arrays = read_arrays(path) if path and not needs_preprocessing(path) else {}
        labels = take_label_arrays(arrays, [*names, *given])
        outputs = (own and own.outputs) or (config.outputs if index == 0 else [])
        settled.append(_settle_method(method, given, key, arrays, outputs))
        settled[-1].accepts_noise = section.accepts_noise
        try:
            if path and needs_preprocessing(path):
                named = (
                    read_labels(locate(root, config.labels))
                    if isinstance(config.labels, str)
                    else config.labels
                )
                _add_preprocessed(settled[-1], path, model, named or model.labels)
            else:
                settled[-1].labels = labels_of_arrays(labels, len(settled[-1].real_samples))
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        _fix_numbers(model.module, settled[-1], {*given, *arrays})
    return settled


def _fix_numbers(module: torch.nn.Module, method: SettledMethod, named: set[str]) -> None:
    """Leaves out the numbers that can't be inputs, and lists every argument that keeps its value."""
    source = method.source
    fixed = {name: (value, "it is neither a tensor nor a number") for name, value in source.fixed.items()}
    specs = dict(zip(method.arguments, method.inputs, strict=True))
    numbers = {name: spec.example for name, spec in specs.items() if spec.role == "number"}
    tensors = _trial_inputs(method) if numbers else {}
    for name, example in numbers.items():
        if example is not None and (reason := why_fixed(module, source, tensors, {name: example})):
            if name in named:
                raise InputError(f"inputs.{name}: it can't be an input: {reason}")
            fixed[name] = (example.numpy()[()], reason)
            del specs[name]
    method.arguments, method.inputs = list(specs), list(specs.values())
    method.warnings += [
        f"the argument {name!r} of {source.name} is fixed at {_short(value)}: {reason}"
        for name, (value, reason) in fixed.items()
    ]


def _short(value: object) -> str:
    """Never an object's address, which would differ in every capture."""
    is_plain = isinstance(value, str | Number | torch.dtype | torch.device)
    return str(value)[:60] if is_plain else f"the example's {type(value).__name__}"


def _trial_inputs(method: SettledMethod) -> Tensors:
    shapes = plan_shapes(method.inputs)[0]
    generated = generate_sample(method.inputs, shapes, torch.Generator().manual_seed(0), padded=False)
    return {
        argument: generated[spec.name] if spec.example is None else fit(spec.example, shapes[spec.name])
        for argument, spec in zip(method.arguments, method.inputs, strict=True)
        if spec.role != "number"
    }


def _add_preprocessed(method: SettledMethod, path: Path, model: SourceModel, classes: list[str]) -> None:
    if method.source.episode:
        raise InputError("a model with a cache takes one recording of its steps, as .npz")
    batches = in_batches(list_items(path), method.inputs)
    specs = {spec.name: spec for spec in method.inputs}
    method.real_samples = [
        {name: checked_values(specs[name], tensor) for name, tensor in sample.items()}
        for sample in preprocess(batches, model, method.inputs)
    ]
    method.labels = labels_of_items(batches, classes, method.warnings)


def _settle_method(
    method: SourceMethod,
    given: dict[str, tuple[str, Input]],
    samples_key: str,
    arrays: Tensors,
    outputs: list[str],
) -> SettledMethod:
    inputs = [replace(spec) for spec in method.inputs]
    optional = {spec.name: spec for spec in method.optional}
    inputs += [replace(optional[name]) for name in dict.fromkeys([*given, *arrays]) if name in optional]
    arguments = [spec.name for spec in inputs]
    numbers = [spec.name for spec in method.numbers]
    others = [name for name in given if name not in numbers]
    if method.renamable and _are_new_names(others, arguments):
        for spec, name in zip(inputs, others, strict=True):
            spec.name = name
    inputs += map(replace, method.numbers)
    arguments += numbers
    by_name = {spec.name: spec for spec in inputs}
    for name, (key, _) in given.items():
        if name not in by_name:
            raise InputError(
                f"{key}: {method.name} has no such input; {suggestion(name, by_name | optional)}"
            )
    if not inputs:
        raise InputError(
            f"source: {method.name} takes no tensors; return example inputs along with the module"
        )
    try:
        found = {name: arrays[array] for name, array in match_arrays(list(arrays), list(by_name)).items()}
    except InputError as error:
        raise InputError(f"{samples_key}: {error}") from None

    chosen: set[str] = set()
    for spec in inputs:
        key, wanted = given.get(spec.name, (f"inputs.{spec.name}", Input()))
        _apply(spec, wanted, found.get(spec.name), key)
        if wanted.shape is not None or spec.name in found:
            chosen.add(spec.name)
    for spec in inputs:
        if spec.name not in chosen:
            _follow(spec, [other for other in inputs if other.name in chosen])
    keys = {name: f"{key}.shape" for name, (key, wanted) in given.items() if wanted.shape is not None}
    return SettledMethod(method, inputs, arguments, outputs, _divide(by_name, found, keys, samples_key))


def _are_new_names(names: list[str], arguments: list[str]) -> bool:
    """True for one new name an argument. A name that is nearly an argument's is a misspelling instead."""
    near = any(difflib.get_close_matches(name, arguments, cutoff=0.8) for name in names)
    return len(names) == len(arguments) and not near


def _apply(spec: InputSpec, wanted: Input, array: torch.Tensor | None, key: str) -> None:
    if wanted.shape is not None:
        if spec.shape is not None and len(wanted.shape) != len(spec.shape) and spec.example is None:
            raise InputError(f"{key}.shape: the model takes {len(spec.shape)} dimensions, as in {spec.shape}")
        spec.shape = list(wanted.shape)
    elif array is not None:
        spec.shape = _shape_from_samples(spec, list(array.shape))
    if spec.shape is None:
        raise InputError(f"{key}: the source doesn't say what this input is; give its shape and dtype")
    if wanted.dtype:
        spec.dtype = torch_dtype(wanted.dtype)
    elif spec.dtype is None:
        spec.dtype = torch.float32 if array is None or array.is_floating_point() else array.dtype
    if spec.example is not None:
        spec.example = spec.example.to(spec.dtype) if spec.example.dim() == len(spec.shape) else None
    spec.range = wanted.range or spec.range
    if spec.role == "values" and "mask" in spec.name.lower():
        spec.role = "mask"
    if wanted.image:
        if len(spec.shape) != 4 or spec.shape[:2] != [1, wanted.image.channels]:
            raise InputError(
                f"{key}.image: an image has the shape [1, {wanted.image.channels}, height, width]"
            )
        spec.image, spec.dtype, spec.example = wanted.image, torch.float32, None


def _shape_from_samples(spec: InputSpec, found: list[int]) -> list[Dimension]:
    if spec.shape is None:
        return [1, *found[1:]] if found else []
    rank = len(spec.shape)
    if len(found) not in (rank, rank + 1):
        return spec.shape
    stacked, sizes = len(found) > rank, found[len(found) - rank :]
    return [
        sizes[axis] if axis in spec.free_axes and (axis or stacked) else size
        for axis, size in enumerate(spec.shape)
    ]


def _follow(spec: InputSpec, chosen: list[InputSpec]) -> None:
    """An input left at its default takes the batch size of the others, and the length of its own sequence."""
    assert spec.shape is not None
    for other in chosen:
        assert other.shape is not None
        if spec.follows and spec.follows[0] == other.name:
            spec.shape = [other.shape[spec.follows[1]]]
        for axis in {0, 1} & set(spec.free_axes) & set(other.free_axes):
            if axis == 0 or spec.sequence == other.sequence:
                spec.shape = [*spec.shape[:axis], other.shape[axis], *spec.shape[axis + 1 :]]


def _divide(
    inputs: dict[str, InputSpec], found: Tensors, keys: dict[str, str], samples_key: str
) -> list[Tensors]:
    parts: dict[str, list[torch.Tensor]] = {}
    key = samples_key
    try:
        for name, array in found.items():
            spec, key = inputs[name], keys.get(name, samples_key)
            assert spec.shape is not None and spec.dtype
            layout, _ = divide(name, tuple(array.shape), spec.shape)
            key = samples_key
            array = checked_values(spec, cast_losslessly(name, array, spec.dtype))
            if layout == "batched":
                parts[name] = list(array.split(batch_size(spec.shape[0])))
            else:
                parts[name] = list(array.unbind()) if layout == "stacked" else [array]
        count = common_count({name: len(each) for name, each in parts.items()}) if parts else 0
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    return [{name: each[index] for name, each in parts.items()} for index in range(count)]


def checked_values(spec: InputSpec, array: torch.Tensor) -> torch.Tensor:
    if array.isnan().any():
        raise InputError(f"the samples of {spec.name!r} hold NaN")
    if (
        spec.role == "tokens"
        and spec.range
        and not spec.range[0] <= array.min() <= array.max() <= spec.range[1]
    ):
        raise InputError(
            f"the samples of {spec.name!r} run from {array.min()} to {array.max()}, "
            f"but the model takes {spec.range[0]:.0f} to {spec.range[1]:.0f}"
        )
    if spec.image and not ((array == array.round()) & (array >= 0) & (array <= 255)).all():
        raise InputError(f"{spec.name!r} is an image, so its samples are whole pixel values from 0 to 255")
    return array
