"""The steps that a sentence-transformers folder puts after its transformer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from packhouse_shared.errors import InputError, RefusedError

EMBEDDING = "embedding"

# Older folders have a switch for each, and join them in this order.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# Below any state, and finite in fp16.
_FAR_BELOW = -3e4


def is_sentence_model(folder: Path) -> bool:
    """Rerankers and sparse encoders are saved alike, but pool nothing."""
    return any(_kind(step) == "Pooling" for step in _read(folder / "modules.json") or ())


@dataclass
class Embedding:
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[Callable[[torch.Tensor], torch.Tensor]] = field(default_factory=list)
    normalizes: bool = False
    pools_prompt: bool = True
    skipped_tokens: int = 0
    # Of the text, before the transformer.
    prompt: str = ""
    lowercase: bool = False
    max_length: int | None = None

    @classmethod
    def read(cls, folder: Path) -> "Embedding":
        text = _read(folder / "sentence_bert_config.json") or {}
        model = _read(folder / "config_sentence_transformers.json") or {}
        embedding = cls(
            prompt=(model.get("prompts") or {}).get(model.get("default_prompt_name")) or "",
            lowercase=bool(text.get("do_lower_case")),
            max_length=text.get("max_seq_length"),
        )
        for step in _read(folder / "modules.json"):
            embedding._add(_kind(step), folder / Path(step.get("path") or ".").name)
        return embedding

    def _add(self, kind: str, folder: Path) -> None:
        settings = _read(folder / "config.json") or {}
        if kind == "Pooling":
            switched = [mode for key, mode in _SWITCHES.items() if settings.get(f"pooling_mode_{key}")]
            modes = settings.get("pooling_mode") or switched or "mean"
            self.poolings = [modes] if isinstance(modes, str) else modes
            self.pools_prompt = settings.get("include_prompt", True)
        elif kind == "Normalize":
            self.normalizes = True
        elif kind == "Dense" and not self.normalizes and not settings.get("use_residual"):
            self.layers.append(_dense(folder, settings))
        elif kind not in ("Transformer", "Dropout"):
            raise RefusedError(f"modules.json has a step {kind}, so package it with a `python` source")

    def __call__(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if states.dim() == 3:
            mask = mask.to(states.dtype)[..., None]
            if skipped := self.skipped_tokens:
                mask = mask * (mask.cumsum(1) > skipped).to(states.dtype)
            states = torch.cat([_pooled(mode, states, mask, skipped) for mode in self.poolings], dim=1)
        for layer in self.layers:
            states = layer(states)
        return F.normalize(states, dim=1) if self.normalizes else states


def _pooled(mode: str, states: torch.Tensor, mask: torch.Tensor, skipped: int) -> torch.Tensor:
    """Weights are scaled before the sum, which over hundreds of tokens could overflow fp16."""
    if mode == "max":
        return (states * mask + (1 - mask) * _FAR_BELOW).amax(1)
    count = mask.sum(1, keepdim=True).clamp(min=1)
    if mode == "mean":
        weights = mask / count
    elif mode == "mean_sqrt_len_tokens":
        weights = mask / count.sqrt()
    elif mode == "weightedmean":
        weights = (mask.cumsum(1) + skipped) / count * mask
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1)
    elif mode in ("cls", "lasttoken"):
        weights = mask * (mask.cumsum(1) == (1 if mode == "cls" else count)).to(mask.dtype)
    else:
        raise RefusedError(f"the model pools by {mode!r}, so package it with a `python` source")
    return (states * weights).sum(1)


def _dense(folder: Path, settings: dict[str, Any]) -> Callable[[torch.Tensor], torch.Tensor]:
    name = settings.get("activation_function", "torch.nn.Tanh")
    activation = getattr(torch.nn, name.rpartition(".")[2], None)
    if not name.startswith("torch.nn.") or not activation or not (folder / "model.safetensors").is_file():
        raise RefusedError(f"{folder.name} needs model.safetensors, and an activation from torch.nn")
    weights = {key: tensor.float() for key, tensor in load_file(folder / "model.safetensors").items()}
    function = activation()
    return lambda x: function(F.linear(x, weights["linear.weight"], weights.get("linear.bias")))


def _kind(step: dict[str, Any]) -> str:
    """Only the library's own classes go by their short names, as it would import any other."""
    name = str(step.get("type"))
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else repr(name)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise InputError(f"source.huggingface: {path.name} is not JSON: {error}") from None
