"""Every architecture of transformers' AutoModel, shrunk, with random weights and no `inputs`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from benchmarks.sweeps.running import LeftOutError

SIMPLEST = "bert"
MAY_REFUSE = ()
_MOST_WEIGHTS = 30_000_000
_SMALL = {
    32: """hidden_size d_model n_embd dim embed_dim embedding_size intermediate_size d_ff ffn_dim n_inner
        encoder_ffn_dim decoder_ffn_dim moe_intermediate_size shared_expert_intermediate_size hidden_dim
        projection_dim out_hidden_size""",
    16: "head_dim d_kv",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    2: """num_attention_heads num_heads n_head n_heads num_key_value_heads encoder_attention_heads
        decoder_attention_heads encoder_num_attention_heads decoder_num_attention_heads num_experts_per_tok
        encoder_num_key_value_heads decoder_num_key_value_heads""",
    1: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers depth
        encoder_num_hidden_layers decoder_num_hidden_layers n_group topk_group""",
}
_SIZES = {key: size for size, keys in _SMALL.items() for key in keys.split()}


def names() -> list[str]:
    return sorted(MODEL_MAPPING_NAMES)


def _shrunk(settings: dict[str, Any]) -> dict[str, Any]:
    small = {}
    depth = next((settings[key] for key in _SMALL[1].split() if type(settings.get(key)) is int), None)
    # One layer of each kind.
    kinds = list(dict.fromkeys(settings.get("layer_types") or [None]))
    for key, value in settings.items():
        if key.lstrip("_") in ("out_features", "out_indices", "stage_names"):
            continue
        if isinstance(value, dict) and key.endswith(("config", "coder")):
            value = _shrunk(value)
        elif key == "layer_types" and value:
            value = kinds
        elif key == "num_hidden_layers" and type(value) is int:
            value = len(kinds)
        elif key in _SIZES and type(value) is int:
            value = min(value, _SIZES[key])
        elif key == "depths" and isinstance(value, list | tuple):
            value = [1] * len(value)
        elif key.endswith("types") and isinstance(value, list | tuple) and len(value) == depth:
            value = value[: len(kinds)]
        small[key] = value
    return small


def _plain_inputs(settings: Any) -> Iterator[dict[str, torch.Tensor]]:
    """What shows that a model runs, with no help from the inference that is being measured."""
    ids = torch.full((1, 16), 5)
    side = getattr(getattr(settings, "vision_config", settings), "image_size", None)
    picture = torch.rand(1, 3, *[side if isinstance(side, int) else 224] * 2)
    sound = torch.rand(1, 16_000)
    mel = torch.rand(1, getattr(settings, "num_mel_bins", 80), 3000)
    for given in (
        {"input_ids": ids}, {"pixel_values": picture}, {"input_ids": ids, "pixel_values": picture},
        {"input_values": sound}, {"input_features": mel},
    ):  # fmt: skip
        yield given
        yield given | {"decoder_input_ids": ids}


def prepare(name: str, folder: Path) -> dict[str, Any]:
    try:
        usual = transformers.AutoConfig.for_model(name)
        settings = type(usual).from_dict(_shrunk(usual.to_dict()))
        with torch.device("meta"):
            size = transformers.AutoModel.from_config(settings).num_parameters()
        if size > _MOST_WEIGHTS:
            raise ValueError(f"it still has {size:,} weights")
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(settings).eval()
        model.save_pretrained(folder / "model")
    except Exception as error:
        raise LeftOutError(f"it can't be shrunk: {error}") from None
    for given in _plain_inputs(settings):
        with contextlib.suppress(Exception), torch.no_grad():
            model(**given)
            return {"source": {"huggingface": "model"}}
    raise LeftOutError("it doesn't run on plain text, pictures or sound when shrunk")
