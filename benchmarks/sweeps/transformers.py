"""Every architecture of transformers' AutoModel, shrunk, with random weights and no `inputs`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from benchmarks.sweeps.running import LeftOutError
from packhouse_workers.ir.places import summary

SIMPLEST = "bert"
MAY_REFUSE = ()
_MOST_WEIGHTS = 20_000_000
_WORDS, _MOST_LAYERS = 512, 4
_DEPTHS = r"(\w+_)?(n|num)_(?!feat_extract)(\w+_)?layers?|(en|de)coder_layers|depth"
_HEADS = r"(\w+_)?(heads?|heads_per_stage)"
_HEAD_WIDTHS = r"(\w+_)?(head_dim|head_size|d_head|d_kv|dim_head)"
_WIDTHS = (
    r"\w*(hidden|intermediate|embedding|ffn|proj|output|inner|state)_sizes?\w*|(\w+_)?(dim|dims|dimension)"
    r"|\w+_channels|\w+_rank|d_model|d_ff|d_inner|n_embd|n_inner|num_filters|linear_units|embed_dim_per_stage"
)
_FEW = {
    r"depths|\w*blocks_per_stage|stage_num_blocks|stage_numb_of_layers|(mamba_)?n_groups?|topk_group": 1,
    r"first_k_dense_replace|num_kv_shared_layers": 0,
    r"num_experts_per_tok|moe_top_?k|moe_k|top_k_experts|num_(codebooks|quantizers|frames)|n_codebooks": 2,
    r"(\w+_)?(num|n)_(\w+_)?experts": 4,
    r"rotary_dim": 8,
    r"(\w+_)?(vocab_size\w*|codebook_size)": _WORDS,
}
# The first that leaves a model which runs is taken.
_WAYS: list[dict[str, int]] = [
    {_HEADS: 2, _HEAD_WIDTHS: 16, _WIDTHS: 32},
    {_HEADS: 4, _HEAD_WIDTHS: 16, _WIDTHS: 32},
    {_HEADS: 1, _WIDTHS: 128},
    {r"(\w+_)?(intermediate_size|ffn_dim)": 32},
]
_DERIVED = ("qk_head_dim", "per_layer_config", "stage_names", "out_features")


def names() -> list[str]:
    return sorted(MODEL_MAPPING_NAMES)


def _shrunk(settings: dict[str, Any], way: dict[str, int], tokens: dict[int, int]) -> dict[str, Any]:
    """With one layer of each kind. `tokens` gets the new number of each special token."""
    depth = next((settings[key] for key in ("num_hidden_layers", "num_layers") if key in settings), None)
    by_layer = {
        key: value
        for key, value in settings.items()
        if isinstance(value, list | tuple) and len(value) == depth and re.search("type|layers|pattern", key)
    }
    kinds = [str(each) for each in zip(*by_layer.values(), strict=True)]
    layers = [kinds.index(kind) for kind in dict.fromkeys(kinds)][:_MOST_LAYERS]
    limits = {_DEPTHS: len(layers) or 1} | _FEW | way

    def small(key: str, value: Any) -> Any:
        if key in by_layer:
            return [value[layer] for layer in layers]
        if isinstance(value, dict) and key.endswith(("config", "coder")):
            return _shrunk(value, way, tokens)
        if isinstance(value, list | tuple):
            return type(value)(small(key, each) for each in value)
        if type(value) is not int:
            return value
        if re.search("token_(ids?|index)$", key) and value >= _WORDS // 2:
            return tokens.setdefault(value, _WORDS - 1 - len(tokens))
        if key.endswith("feature_layer"):
            return -1
        return min(value, next((most for keys, most in limits.items() if re.fullmatch(keys, key)), value))

    # Stages stay, so what picks among them may too.
    gone = _DERIVED + (("out_indices",) if depth and "depths" not in settings else ())
    return {key: small(key, value) for key, value in settings.items() if key.lstrip("_") not in gone}


def _plain_inputs(settings: Any) -> Iterator[dict[str, torch.Tensor]]:
    """What shows that a model runs, with no help from the inference that is being measured."""
    ids = torch.full((1, 16), 5)
    side = getattr(getattr(settings, "vision_config", settings), "image_size", None)
    picture = torch.rand(1, 3, *[side if isinstance(side, int) else 224] * 2)
    video = picture[:, None].expand(-1, getattr(settings, "num_frames", None) or 2, -1, -1, -1)
    sound = torch.rand(1, 16_000)
    mel = torch.rand(1, getattr(settings, "num_mel_bins", None) or 80, 3000)
    for given in (
        {"input_ids": ids}, {"pixel_values": picture}, {"input_ids": ids, "pixel_values": picture},
        {"pixel_values": video}, {"input_values": sound}, {"input_values": sound[None]},
        {"input_features": mel}, {"input_features": mel.mT[:, :200]},
    ):  # fmt: skip
        yield given
        yield given | {"decoder_input_ids": ids}


def _running_model(name: str, way: dict[str, int]) -> Any:
    usual = transformers.AutoConfig.for_model(name)
    settings = type(usual).from_dict(_shrunk(usual.to_dict(), way, {}))
    with torch.device("meta"):
        size = transformers.AutoModel.from_config(settings).num_parameters()
    if size > _MOST_WEIGHTS:
        raise ValueError(f"it still has {size:,} weights")
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(settings).eval()
    # A router that starts as zeros would leave every choice to the order of ties.
    for weight in model.parameters():
        if weight.dim() > 1 and not weight.any():
            weight.data.normal_(0, 0.02)
    for given in _plain_inputs(settings):
        try:
            with torch.no_grad():
                model(**given)
            return model
        except Exception as error:
            print(list(given), summary(error))
    raise ValueError("it doesn't run on plain text, pictures or sound")


def prepare(name: str, folder: Path) -> dict[str, Any]:
    reasons = []
    for way in _WAYS:
        try:
            _running_model(name, way).save_pretrained(folder / "model")
            return {"source": {"huggingface": "model"}}
        except Exception as error:
            reasons.append(summary(error))
    raise LeftOutError(f"shrunk, {reasons[0]}")
