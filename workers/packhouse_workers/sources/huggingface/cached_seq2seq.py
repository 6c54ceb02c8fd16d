"""An encoder-decoder model whose decoder keeps a cache, as ExecuTorch's speech runner calls it.

The encoder gives each decoder layer's keys and values of its text or sound, so they are computed once.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from packhouse_workers.ir.attention import check_positions
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.huggingface.fixed_cache import CacheBuffers, cache_argument

# It hides any token, and a logit can be added to it in fp16.
_HIDDEN = -10_000.0


@dataclass(frozen=True)
class Rule:
    """Which tokens may be written at one position."""

    only: Collection[int] = ()
    never: Collection[int] = ()


class _Encoded(transformers.DynamicLayer):  # type: ignore[misc]
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.keys, self.values = keys, values


class CachedSeq2Seq(CacheBuffers):
    def __init__(self, model: Any, length: int, rules: Sequence[Rule], example: Tensor) -> None:
        """The last rule holds for every later position. `example` is an input of the encoder."""
        super().__init__(model, length)
        self.start_token: int = model.generation_config.decoder_start_token_id
        biases = torch.zeros(len(rules), model.get_output_embeddings().out_features)
        for row, rule in zip(biases, rules, strict=True):
            if rule.only:
                row.fill_(_HIDDEN)[list(rule.only)] = 0
            row[list(rule.never)] = _HIDDEN
        self.biases = biases if biases.any() else None
        self.decode(
            torch.tensor([[self.start_token]]), self.encode(example)["encoder_output"], torch.tensor([0])
        )
        for buffer in self.buffers(recurse=False):
            buffer.zero_()

    def encode(self, inputs: Tensor) -> Tensors:
        """Gives [2 * layers, heads, length, width]. The rest of the decoder's first step drops out."""
        states = self.model.get_encoder()(inputs, return_dict=True).last_hidden_state
        cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
        self._step(torch.tensor([[self.start_token]]), states, cache, None)
        layers = cache.cross_attention_cache.layers
        return {
            "encoder_output": torch.cat([each for layer in layers for each in (layer.keys, layer.values)])
        }

    def decode(self, input_ids: Tensor, encoder_output: Tensor, cache_position: Tensor) -> Tensors:
        parts = [encoder_output[number : number + 1] for number in range(len(encoder_output))]
        encoded = transformers.DynamicCache()
        with self.cache_at(check_positions(cache_position, self.length)) as own:
            own.get_seq_length = lambda *_: own.positions[0]
            cache = transformers.EncoderDecoderCache(own, encoded)
            encoded.layers = list(map(_Encoded, parts[::2], parts[1::2]))
            cache.is_updated = dict.fromkeys(range(len(encoded.layers)), True)
            unread = encoder_output.new_zeros(1, encoder_output.shape[2], self.model.config.hidden_size)
            logits = self._step(input_ids, unread, cache, own.mask())
        return {"logits": self.ruled(logits, own.positions)}

    def ruled(self, logits: Tensor, positions: Tensor) -> Tensor:
        if self.biases is None:
            return logits
        return logits + torch.embedding(self.biases, positions.clamp(max=len(self.biases) - 1))

    def _step(self, tokens: Tensor, states: Tensor, cache: Any, mask: Tensor | None) -> Tensor:
        logits: Tensor = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            decoder_input_ids=tokens,
            decoder_attention_mask=mask,
            use_cache=True,
            return_dict=True,
            **{cache_argument(self.model): cache},
        ).logits
        return logits
