"""Hugging Face models, loaded from safetensors by transformers' own classes, never the repository's code."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # Imported by the first load anyway; here a warm worker pays for it ahead.

from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import Cause, InputError, RefusedError
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.embedding import EMBEDDING, Embedding, is_sentence_model
from packhouse_workers.sources.hub import SETTINGS_SUFFIXES
from packhouse_workers.sources.huggingface.cached_decoder import cached_decoder
from packhouse_workers.sources.huggingface.inputs import (
    infer_inputs,
    run_for_tensors,
    takes_text_and_pictures,
)
from packhouse_workers.sources.huggingface.seq2seq import encoder_and_decoder
from packhouse_workers.sources.model import SourceMethod, SourceModel, judges_pairs

_PAIR_TASKS = ("SequenceClassification", "QuestionAnswering", "NextSentencePrediction")


def load_folder(config: BuildConfig, folder: Path) -> SourceModel:
    model, warnings = _load(folder)
    preprocessor = _preprocessor_config(folder)
    if config.source.kv_cache:
        source = cached_decoder(model, config.source.kv_cache)
    elif model.config.is_encoder_decoder and model.can_generate():
        source = SourceModel(model, encoder_and_decoder(model, preprocessor))
    else:
        inputs, optional = infer_inputs(model, preprocessor)
        if takes_text_and_pictures(model) and "pixel_values" not in {
            *config.inputs,
            *(x.name for x in inputs),
        }:
            warnings.append("the package takes text alone; for pictures, give their arrays as `samples`")
        if judges_pairs(model) and _tells_texts_apart(model) and not config.inputs:
            inputs += [spec for spec in optional if spec.name == "token_type_ids"]
            optional = [spec for spec in optional if spec.name != "token_type_ids"]
        run = partial(run_for_tensors, model)
        if is_sentence_model(folder) and inputs[0].role == "tokens":
            try:
                run = partial(_with_embedding, model, Embedding.read(folder))
            except RefusedError as error:
                run = partial(_with_embedding, model, None)
                warnings.append(f"the package gives no embedding: {error}")
        source = SourceModel(model, [SourceMethod("forward", run, inputs, optional)])
    if type(model).__name__.endswith(("Classification", "ForObjectDetection")):
        source.labels = [str(label) for _, label in sorted(model.config.id2label.items())]
    files = sorted(file for file in folder.iterdir() if file.suffix in SETTINGS_SUFFIXES)
    source.assets = [file for file in files if not file.name.endswith(".index.json")]
    source.warnings, source.folder = warnings, folder
    taken = {*config.inputs, *(spec.name for spec in source.methods[0].inputs)}
    may_take_pairs = type(model).__name__.endswith(_PAIR_TASKS) and _tells_texts_apart(model)
    if may_take_pairs and "token_type_ids" not in taken and not config.task:
        source.warnings.append(
            "for pairs of texts, `inputs` needs `token_type_ids: {}`; without it, both count as the first"
        )
    return source


def _with_embedding(model: Any, embedding: Embedding | None, tensors: Tensors) -> Tensors:
    """Without the pooler's output, which such a model was never trained to give."""
    states = run_for_tensors(model, tensors)["last_hidden_state"]
    mask = tensors.get("attention_mask", torch.ones_like(tensors["input_ids"]))
    return {"last_hidden_state": states} | ({EMBEDDING: embedding(states, mask)} if embedding else {})


def _tells_texts_apart(model: Any) -> bool:
    return (getattr(model.config, "type_vocab_size", None) or 0) > 1


def _load(folder: Path) -> tuple[Any, list[str]]:
    transformers.logging.disable_progress_bar()
    try:
        # Naming the attention also keeps a config from choosing a kernel to download.
        model, report = _model_class(folder).from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except ImportError as error:
        raise _missing_library(error) from None
    if not isinstance(model, torch.nn.Module):
        raise RefusedError(f"transformers gave a {type(model).__name__}, which is not a PyTorch model")
    missing, warnings = set(report["missing_keys"]), []
    if (head := _head_weights(model)) and head <= missing:
        warnings.append(
            f"the checkpoint has no weights for the head of {type(model).__name__}, "
            f"so the package is its {type(model.base_model).__name__}"
        )
        missing = {name for name in missing if name.startswith(f"{model.base_model_prefix}.")}
        model = model.base_model
    # A weight used only in training may be absent, and then holds whatever was in memory.
    if missing:
        warnings.append(f"the checkpoint lacks these weights, which are random: {', '.join(sorted(missing))}")
    return model.eval(), warnings


def _model_class(folder: Path) -> Any:
    try:
        settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).split("\n")[0].replace(str(folder), "the model")
        raise InputError(
            f"source.huggingface: transformers can't use its config.json: {reason} "
            "For a model with code of its own, use a `python:` source."
        ) from None
    for name in settings.architectures or ():
        named = getattr(transformers, name, None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            return named
    # timm's configs name no class.
    if settings.model_type == "timm_wrapper" and settings.num_labels:
        return transformers.AutoModelForImageClassification
    return transformers.AutoModel


def _missing_library(error: ImportError) -> RefusedError:
    reason = str(error).strip().split("\n")[0]
    hint = "install it beside packhouse, on every worker"
    if library := re.search(r"requires the (\w+) library", reason):
        reason, hint = f"it needs {library[1]}", f"pip install {library[1].lower()}, on every worker"
    if library and library[1].lower() in ("timm", "torchvision"):
        hint += f"; torchvision must be the build for torch {torch.__version__}"
    return RefusedError("transformers lacks a library for this model", [Cause(reason, hint=hint)])


def _head_weights(model: Any) -> set[str]:
    """Those tied to the body don't count."""
    body = set(model.base_model.parameters())
    return {name for name, weight in model.named_parameters() if weight not in body}


def _preprocessor_config(folder: Path) -> dict[str, Any]:
    path = folder / "preprocessor_config.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"source.huggingface: {path.name} is not a JSON object: {error}") from None
