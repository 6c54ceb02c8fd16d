"""A causal language model whose keys and values are the package's state."""

from typing import Any

import torch

from packhouse_shared.config.inputs import largest
from packhouse_shared.errors import InputError
from packhouse_shared.interface import admits
from packhouse_workers.ir.attention import check_positions
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.huggingface.fixed_cache import CacheBuffers, cache_argument
from packhouse_workers.sources.huggingface.inputs import token_input
from packhouse_workers.sources.model import InputSpec, SourceMethod, SourceModel, Steps

_PROMPT_STEPS = 4
_GREEDY_STEPS = 8


class CachedDecoder(CacheBuffers):
    def __init__(self, model: Any, length: int) -> None:
        super().__init__(model, length)
        with torch.no_grad():
            self(torch.zeros(1, 1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64))
        for buffer in self.buffers(recurse=False):
            buffer.zero_()

    def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> Tensors:
        torch._check(cache_position.shape[0] == input_ids.shape[1])
        with self.cache_at(check_positions(cache_position, self.length)) as cache:
            result = self.model(
                input_ids=input_ids,
                attention_mask=cache.mask(),
                position_ids=cache.positions[None],
                use_cache=True,
                return_dict=True,
                **{cache_argument(self.model): cache},
            )
        return {"logits": result.logits}


def cached_decoder(model: Any, length: int) -> SourceModel:
    if model.config.is_encoder_decoder or not model.can_generate():
        raise InputError(f"source.kv_cache: {type(model).__name__} is not a causal language model")
    positions = getattr(model.config, "max_position_embeddings", length)
    if length > positions:
        raise InputError(f"source.kv_cache: the model has only {positions} positions")
    decoder = CachedDecoder(model, length).eval()
    tokens = token_input("input_ids", model.config, 1)
    tokens.free_axes = (1,)

    def episode(inputs: list[InputSpec], generator: torch.Generator) -> Steps:
        """A random prompt, then greedy decoding. The true logits come from the whole text, with no cache."""
        dimension = (inputs[0].shape or [1, 1])[1]
        sizes = [size for size in range(1, min(largest(dimension), length) + 1) if admits(dimension, size)]
        if not sizes:
            raise InputError(f"inputs.input_ids.shape: longer than the cache of {length} tokens")
        plan = [sizes[len(sizes) // 2], sizes[-1], *[sizes[0]] * (_PROMPT_STEPS - 2 + _GREEDY_STEPS)]
        text = torch.zeros(1, 0, dtype=torch.int64)
        logits = torch.empty(0)
        for step, size in enumerate(plan):
            start = text.shape[1]
            if start + size > length:
                continue
            new = torch.randint(model.config.get_text_config().vocab_size, (1, size), generator=generator)
            if step >= _PROMPT_STEPS:
                new[:, 0] = logits[:, -1].argmax(-1)
            text = torch.cat([text, new], dim=1)
            logits = model(input_ids=text, use_cache=False).logits[:, start:]
            yield {"input_ids": new, "cache_position": torch.arange(start, start + size)}, [logits]

    position = InputSpec("cache_position", torch.int64, [1], range=(0, length - 1), follows=("input_ids", 1))
    method = SourceMethod("forward", lambda tensors: decoder(**tensors), [tokens, position], episode=episode)
    return SourceModel(decoder, [method])
