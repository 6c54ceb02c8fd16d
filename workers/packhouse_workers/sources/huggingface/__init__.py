"""Hugging Face models, loaded from safetensors by transformers' own classes, never the repository's code."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # Imported by the first load anyway; here a warm worker pays for it ahead.

from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import InputError, RefusedError
from packhouse_workers.sources.huggingface.cached_decoder import cached_decoder
from packhouse_workers.sources.huggingface.inputs import infer_inputs, run_for_tensors
from packhouse_workers.sources.huggingface.seq2seq import encoder_and_decoder
from packhouse_workers.sources.model import SourceMethod, SourceModel

_ASSET_SUFFIXES = (".json", ".txt", ".model", ".jinja")


def load_folder(config: BuildConfig, folder: Path) -> SourceModel:
    model, warnings = _load(folder)
    preprocessor = _preprocessor_config(folder)
    if config.source.kv_cache:
        source = cached_decoder(model, config.source.kv_cache)
    elif model.config.is_encoder_decoder and model.can_generate():
        source = SourceModel(model, encoder_and_decoder(model, preprocessor))
    else:
        inputs, optional = infer_inputs(model, preprocessor)
        method = SourceMethod("forward", lambda tensors: run_for_tensors(model, tensors), inputs, optional)
        source = SourceModel(model, [method])
    if type(model).__name__.endswith("Classification"):
        source.is_classifier = True
        source.labels = [str(label) for _, label in sorted(model.config.id2label.items())]
    files = sorted(file for file in folder.iterdir() if file.suffix in _ASSET_SUFFIXES)
    source.assets = [file for file in files if not file.name.endswith(".index.json")]
    source.warnings, source.folder = warnings, folder
    if (folder / "modules.json").exists():
        source.warnings.append(
            "the package gives the transformer's outputs; sentence-transformers' pooling is left to the app"
        )
    return source


def _load(folder: Path) -> tuple[Any, list[str]]:
    transformers.logging.disable_progress_bar()
    try:
        settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).split("\n")[0].replace(str(folder), "the model")
        raise InputError(
            f"source.huggingface: transformers can't use its config.json: {reason} "
            "For a model with code of its own, use a `python:` source."
        ) from None
    named = (getattr(transformers, name, None) for name in settings.architectures or ())
    classes = [
        each for each in named if isinstance(each, type) and issubclass(each, transformers.PreTrainedModel)
    ]
    loader: Any = classes[0] if classes else transformers.AutoModel
    # Naming the attention also keeps a config from choosing a kernel to download.
    model, report = loader.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if not isinstance(model, torch.nn.Module):
        raise RefusedError(f"transformers gave a {type(model).__name__}, which is not a PyTorch model")
    # A weight used only in training may be absent, and then holds whatever was in memory.
    missing = sorted(report["missing_keys"])
    warnings = (
        [f"the checkpoint lacks these weights, which are random: {', '.join(missing)}"] if missing else []
    )
    return model.eval(), warnings


def _preprocessor_config(folder: Path) -> dict[str, Any]:
    path = folder / "preprocessor_config.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"source.huggingface: {path.name} is not a JSON object: {error}") from None
