"""Finds what turns one image, sound or text into tensors: the model's own preprocessor, if it has one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config.inputs import largest
from packhouse_shared.config.sample_files import Item, Kind
from packhouse_shared.errors import InputError
from packhouse_shared.task_file import ImageSettings
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.image_processors import find_processor
from packhouse_workers.sources.samples.media import read_image, read_sound
from packhouse_workers.sources.samples.resizing import prepared_pixels

Preprocessor = Callable[[Item], Tensors]
_OWN = "give the module a `preprocess` method, or give the samples as .npz"


def choose_preprocessor(kind: Kind, model: SourceModel, specs: Sequence[InputSpec]) -> Preprocessor:
    # The package then does the scaling, and an app only the resizing.
    pixels = next((spec for spec in specs if spec.image), None)
    if kind == "image" and pixels:
        return partial(_pixels, _resizing(model, pixels))
    if model.folder:
        return {"text": _tokenizer, "image": _image_processor, "sound": _feature_extractor}[kind](
            model.folder, specs
        )
    if callable(own := getattr(model.module, "preprocess", None)):
        return partial(_own, own, specs)
    first = specs[0]
    if kind == "sound" and first.dtype and first.dtype.is_floating_point and len(first.shape or ()) > 1:
        leading = [1] * (len(first.shape or ()) - 2)
        return lambda item: {first.name: read_sound(item)[0].reshape(*leading, -1)}
    other = "set `image` on its input, " if kind == "image" else ""
    raise InputError(f"the model has no preprocessor for {kind}s; {other}{_OWN}")


def _resizing(model: SourceModel, spec: InputSpec) -> ImageSettings:
    assert spec.image and spec.shape
    height, width = map(largest, spec.shape[2:])
    settings = ImageSettings(input=spec.name, width=width, height=height, color=spec.image.color)
    processor = find_processor(model)
    if processor:
        return processor.fitted(settings)
    return settings.model_copy(update={"shortest_side": max(width, height)})


def _pixels(settings: ImageSettings, item: Item) -> Tensors:
    return {settings.input: torch.from_numpy(prepared_pixels(read_image(item), settings)).permute(2, 0, 1)}


def _own(preprocess: Callable[..., Any], specs: Sequence[InputSpec], item: Item) -> Tensors:
    if item.kind == "sound":
        result = preprocess(*read_sound(item))
    else:
        result = preprocess(read_image(item) if item.kind == "image" else item.content)
    if not isinstance(result, Mapping):
        parts = result if isinstance(result, tuple) else [result]
        result = dict(zip((spec.name for spec in specs), parts, strict=False))
    return _tensors(result)


def _tensors(arrays: Mapping[str, Any]) -> Tensors:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def _load(loader: str, what: str, folder: Path) -> Any:
    import transformers

    try:
        return getattr(transformers, loader).from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        reason = str(error).strip().split("\n")[0].replace(str(folder), "the model")
        raise InputError(
            f"the model has no {what} that loads, so give the samples as .npz: {reason}"
        ) from None


def _input(specs: Sequence[InputSpec], names: Sequence[str], kind: str) -> InputSpec:
    spec = next((spec for spec in specs if spec.name in names), None)
    if spec is None or not spec.shape:
        raise InputError(f"these are {kind}, but the model takes {', '.join(spec.name for spec in specs)}")
    return spec


def _tokenizer(folder: Path, specs: Sequence[InputSpec]) -> Preprocessor:
    length = largest((_input(specs, ["input_ids"], "texts").shape or [1])[-1])
    tokenizer = _load("AutoTokenizer", "tokenizer", folder)
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError("the model has no tokenizer files, so give the samples as .npz")
    options = {
        "truncation": True,
        "max_length": length,
        "return_token_type_ids": True,
        "return_attention_mask": True,
    }
    return lambda item: _tensors(tokenizer(item.content, **options))


def _image_processor(folder: Path, specs: Sequence[InputSpec]) -> Preprocessor:
    spec = _input(specs, ["pixel_values"], "images")
    size = [largest(dimension) for dimension in (spec.shape or ())[-2:]]
    processor = _load("AutoImageProcessor", "image processor", folder)

    def process(item: Item) -> Tensors:
        pixels = torch.as_tensor(processor(read_image(item), return_tensors="pt")[spec.name])
        if list(pixels.shape[-2:]) != size:
            pixels = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
        return {spec.name: pixels}

    return process


def _feature_extractor(folder: Path, specs: Sequence[InputSpec]) -> Preprocessor:
    spec = _input(specs, ["input_values", "input_features"], "sounds")
    extractor = _load("AutoFeatureExtractor", "feature extractor", folder)
    # A waveform is cut first, so that it is normalised over what the model gets.
    length = largest(spec.shape[1]) if spec.shape and len(spec.shape) == 2 else None

    def extract(item: Item) -> Tensors:
        wave, rate = read_sound(item, extractor.sampling_rate)
        return _tensors(extractor(wave[:length].numpy(), sampling_rate=rate, return_tensors="pt"))

    return extract
