"""An encoder-decoder model as two methods: an app encodes once, then decodes token by token."""

import dataclasses
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.generate import generate_sample
from packhouse_workers.sources.huggingface.inputs import DECODER_TOKENS, infer_inputs, token_input
from packhouse_workers.sources.model import InputSpec, SourceMethod


def encoder_and_decoder(model: Any, preprocessor: dict[str, Any]) -> list[SourceMethod]:
    # A transducer's joint network takes a projection of the encoder's states.
    encoder, field = (
        (model.get_audio_features, "pooler_output")
        if hasattr(model, "joint")
        else (model.get_encoder(), "last_hidden_state")
    )

    def encode(tensors: Tensors) -> Tensors:
        return {"last_hidden_state": encoder(**tensors, return_dict=True)[field]}

    def decode(tensors: Tensors) -> Tensors:
        result = model(
            encoder_outputs=type(encoded)(**{field: tensors["encoder_hidden_states"]}),
            **{name: tensor for name, tensor in tensors.items() if name != "encoder_hidden_states"},
            use_cache=False,
            return_dict=True,
        )
        return {"logits": result.logits}

    sources, _ = infer_inputs(model, preprocessor)
    masks = [
        dataclasses.replace(spec) for spec in sources if spec.role == "mask" and sources[0].role == "tokens"
    ]

    def with_real_encoding(sample: Tensors, generator: torch.Generator) -> Tensors:
        """Noise is nothing like what the encoder gives, so the decoder's samples come through it."""
        batch, length, _ = sample["encoder_hidden_states"].shape
        shapes: dict[str, Any] = {
            spec.name: [batch, length] if masks else [batch, *(spec.shape or ())[1:]] for spec in sources
        }
        source = generate_sample(
            sources, shapes, generator, padded=bool(torch.randint(2, (), generator=generator))
        )
        hidden = encode(source)["last_hidden_state"]
        if hidden.shape != sample["encoder_hidden_states"].shape:
            return sample
        return sample | {spec.name: source[spec.name] for spec in masks} | {"encoder_hidden_states": hidden}

    blank = {spec.name: torch.ones(spec.shape, dtype=spec.dtype) for spec in sources if spec.shape}  # type: ignore[arg-type]
    with torch.no_grad():
        # Some decoders read more fields than a plain result has.
        encoded = encoder(**blank, return_dict=True) if blank else BaseModelOutput()
    hidden_shape: Any = list(encoded[field].shape) if blank else None
    hidden = InputSpec(
        "encoder_hidden_states", torch.float32, hidden_shape, free_axes=(0, 1) if masks else (0,)
    )
    tokens = token_input("decoder_input_ids", model.config, DECODER_TOKENS, sequence="target")
    return [
        SourceMethod("encoder", encode, [dataclasses.replace(spec) for spec in sources]),
        SourceMethod("decoder", decode, [tokens, hidden, *masks], complete=with_real_encoding),
    ]
