"""Infers a model's inputs from its config and its preprocessor's."""

import inspect
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.arguments import parameters_of
from packhouse_workers.sources.model import InputSpec

_TOKENS = 128
# A model without a vocabulary reads code points.
_CHARACTERS = 256
DECODER_TOKENS = 32
_MAIN_INPUTS = ("input_ids", "pixel_values", "pixel_values_videos", "input_values", "input_features")
_IMAGE_SIDE = 224
_AUDIO_RATE = 16_000
_AUDIO_FRAMES = 200
_MISFITS = (RuntimeError, ValueError, TypeError, LookupError, AttributeError)


def run_for_tensors(model: Any, tensors: Tensors) -> Tensors:
    """The model's result without its caches."""
    options = {"use_cache": False} if "use_cache" in inspect.signature(model.forward).parameters else {}
    result = model(**tensors, **options, return_dict=True)
    tensors = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
    return tensors or {f"feature_maps_{n}": each for n, each in enumerate(result.get("feature_maps", ()))}


def _setting(settings: Any, *names: str) -> Any:
    """The config's own, or else that of a part of the model."""
    own = (getattr(settings, name, None) for name in names)
    parts = (getattr(settings, part, None) for part in getattr(settings, "sub_configs", ()))
    return next(filter(None, chain(own, (_setting(part, *names) for part in parts))), None)


def token_input(name: str, settings: Any, length: int, sequence: str = "") -> InputSpec:
    encoder: Any = name == "input_ids" and getattr(settings, "encoder_config", None)
    text = encoder if hasattr(encoder, "vocab_size") else settings.get_text_config()
    # Some models spend the first two positions on padding.
    positions = getattr(text, "max_position_embeddings", None) or getattr(text, "max_target_positions", None)
    if positions and positions > 0 and positions - 2 < length:
        length = max(positions - 2, 1)
    padding, words = getattr(text, "pad_token_id", None), _setting(text, "vocab_size") or _CHARACTERS
    return InputSpec(
        name,
        torch.int64,
        [1, length],
        role="tokens",
        range=(0, words - 1),
        padding_value=padding if isinstance(padding, int) and 0 <= padding < words else 0,
        sequence=sequence,
        free_axes=(0, 1),
    )


def _picture_size(settings: Any, preprocessor: dict[str, Any]) -> list[int]:
    cropped = preprocessor.get("do_center_crop", True) and preprocessor.get("crop_size")
    of_timm = (getattr(settings, "pretrained_cfg", None) or {}).get("input_size", [])[1:]
    own = getattr(settings, "image_size", None) or of_timm
    size: Any = cropped or preprocessor.get("size") or own or _IMAGE_SIDE
    if isinstance(size, dict):
        side: Any = size.get("shortest_edge", _IMAGE_SIDE)
        return [size.get("height") or side, size.get("width") or side]
    return list(size) if isinstance(size, list | tuple) else [size, size]


def _main_input(name: str, settings: Any, preprocessor: dict[str, Any]) -> InputSpec:
    if name == "input_ids":
        return token_input(name, settings, _TOKENS)
    if name.startswith("pixel_values"):
        vision = getattr(settings, "vision_config", None) or getattr(settings, "encoder", settings)
        count = getattr(vision, "num_frames", None) or getattr(vision, "frames_per_clip", None)
        frames = [count] if count else []
        shape = [1, *frames, getattr(vision, "num_channels", 3), *_picture_size(vision, preprocessor)]
        free = (0, len(shape) - 2, len(shape) - 1)
        return InputSpec(name, torch.float32, [*shape], role="picture", free_axes=free)
    bins = getattr(settings, "num_mel_bins", None)
    if name == "input_values" and bins:
        return InputSpec(name, torch.float32, [1, settings.max_length, bins], free_axes=(0,))
    if name == "input_values":
        return InputSpec(
            name, torch.float32, [1, preprocessor.get("sampling_rate", _AUDIO_RATE)], free_axes=(0, 1)
        )
    if name == "input_features" and bins and hasattr(settings, "max_source_positions"):
        # The encoder halves the frames, and takes no other length.
        frames_taken = 2 * settings.max_source_positions
        return InputSpec(name, torch.float32, [1, bins, frames_taken], range=(-1, 1), free_axes=(0,))
    features = getattr(settings, "feature_projection_input_dim", preprocessor.get("feature_size"))
    features = features or _setting(settings, "num_mel_bins", "input_feat_per_channel", "input_dim")
    if name == "input_features" and features:
        return InputSpec(name, torch.float32, [1, _AUDIO_FRAMES, features], free_axes=(0, 1))
    return InputSpec(name)


def _blank(inputs: list[InputSpec]) -> Tensors:
    return {spec.name: torch.ones(spec.shape, dtype=spec.dtype) for spec in inputs if spec.shape}  # type: ignore[arg-type]


@torch.no_grad()
def _runs(model: Any, inputs: list[InputSpec]) -> bool:
    try:
        run_for_tensors(model, _blank(inputs))
    except _MISFITS:
        return False
    return True


def _other_layouts(spec: InputSpec, settings: Any) -> list[InputSpec]:
    """No config says if sound has channels, which way its features lie, or if pictures come in pairs."""
    shape = spec.shape or []
    if spec.name == "input_values" and len(shape) == 2:
        return [
            replace(spec, shape=[1, _setting(settings, "audio_channels") or 1, shape[1]], free_axes=(0, 2))
        ]
    if spec.name == "input_features" and spec.free_axes == (0, 1):
        return [replace(spec, shape=[1, shape[2], shape[1]], free_axes=(0, 2))]
    if spec.role == "picture" and len(shape) == 4:
        return [replace(spec, shape=[1, 2, *shape[1:]], free_axes=(0, 3, 4))]
    return []


class _Draws(TorchFunctionMode):
    """Describes each random tensor that a model draws."""

    def __init__(self) -> None:
        super().__init__()
        self.specs: list[InputSpec] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.rand, torch.randn):
            span = (0, 1) if func is torch.rand else None
            self.specs.append(InputSpec("", result.dtype, [*result.shape], range=span, free_axes=(0,)))
        return result


def _noise(model: Any, inputs: list[InputSpec], accepted: list[str]) -> list[InputSpec]:
    """A package can't draw random numbers, so it takes them where the model can be given them."""
    if not (names := [name for name in accepted if name.startswith("noise")]):
        return []
    with _Draws() as draws:
        _runs(model, inputs)
    return [replace(draws.specs[0], name=names[0])] if len(draws.specs) == len(names) == 1 else []


def takes_text_and_pictures(model: Any) -> bool:
    accepted = {parameter.name for parameter in parameters_of(model.forward)}
    sees = hasattr(model.config, "vision_config") or hasattr(model.config, "image_size")
    return sees and {"input_ids", "pixel_values"} <= accepted


@torch.no_grad()
def _text_and_picture(model: Any, preprocessor: dict[str, Any]) -> list[InputSpec]:
    """Where a picture's features take the place of special tokens, the text needs one for each."""
    text, picture = (_main_input(name, model.config, preprocessor) for name in ("input_ids", "pixel_values"))
    token = getattr(model.config, "image_token_id", None)
    if token is None or not hasattr(model, "get_image_features"):
        return [text, picture] if _runs(model, [text, picture]) or not _runs(model, [text]) else [text]
    try:
        result = model.get_image_features(**_blank([picture]), return_dict=True)
        numbers = sum(each.numel() for each in result.pooler_output)
    except _MISFITS:  # It takes patches or tiles, whose layout only its processor knows.
        return [text]
    count = numbers // model.get_input_embeddings().embedding_dim
    text = token_input("input_ids", model.config, count + _TOKENS)
    text.placeholders = (token, count)
    return [text, picture]


def infer_inputs(model: Any, preprocessor: dict[str, Any]) -> tuple[list[InputSpec], list[InputSpec]]:
    """The inputs that the model gets by default, and those that a config may add."""
    parameters = parameters_of(model.forward)
    accepted = [parameter.name for parameter in parameters]
    declared = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    # Many classes leave their base's "input_ids", whatever they take.
    name = declared if declared in accepted else next((x for x in accepted if x in _MAIN_INPUTS), declared)
    if takes_text_and_pictures(model):
        inputs = _text_and_picture(model, preprocessor)
    else:
        needed = (each.name for each in parameters if each.required and each.name in _MAIN_INPUTS)
        inputs = [_main_input(each, model.config, preprocessor) for each in dict.fromkeys([name, *needed])]
        if (others := _other_layouts(inputs[0], model.config)) and not _runs(model, inputs):
            inputs[0] = next((each for each in others if _runs(model, [each, *inputs[1:]])), inputs[0])
    main = inputs[0]

    def beside_main(name: str, **details: Any) -> InputSpec:
        return InputSpec(name, torch.int64, list(main.shape or ()), free_axes=main.free_axes, **details)

    known: dict[str, InputSpec] = {}
    if main.shape and len(main.shape) == 2:
        kinds = getattr(model.config, "type_vocab_size", None) or 1
        known["attention_mask"] = beside_main("attention_mask", role="mask")
        known["token_type_ids"] = beside_main("token_type_ids", role="tokens", range=(0, kinds - 1))
    masked = main.role == "tokens" or preprocessor.get("return_attention_mask")
    if masked and "attention_mask" in accepted and "attention_mask" in known:
        inputs.insert(1, known["attention_mask"])
    if "decoder_input_ids" in accepted and not model.can_generate() and not _runs(model, inputs):
        inputs.append(token_input("decoder_input_ids", model.config, DECODER_TOKENS, sequence="target"))
    inputs += _noise(model, inputs, accepted)
    given = {spec.name for spec in inputs}
    return inputs, [known.get(name) or InputSpec(name) for name in accepted if name not in given]
