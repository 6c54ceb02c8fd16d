"""The methods `encoder` and `text_decoder`, and the loop that drives them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from packhouse_shared.interface import Dimension
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceMethod, Steps
from packhouse_workers.tasks.parts.decoding import Decoder
from packhouse_workers.verify.runtime import Runtime, call, find_method

if TYPE_CHECKING:
    from packhouse_workers.sources.huggingface.cached_seq2seq import CachedSeq2Seq


def decoder_for(runtime: Runtime, inputs: Tensors) -> Decoder:
    encoded = call(runtime, find_method(runtime, "encoder"), inputs)
    return Decoder(runtime, find_method(runtime, "text_decoder"), encoded)


def stateless(name: str, function: Any, spec: InputSpec, examples: Sequence[Tensor]) -> SourceMethod:
    """A method of one input, which is captured with the first of its examples."""

    def episode(*_: Any) -> Steps:
        for example in examples:
            yield {spec.name: example}, list(function(example).values())

    return SourceMethod(
        name, lambda given: function(given[spec.name]), [spec], episode=episode, episode_is_real=True
    )


def methods(
    cached: "CachedSeq2Seq", model: Any, spec: InputSpec, examples: Sequence[Tensor]
) -> list[SourceMethod]:
    """`spec` is the encoder's input. Where it is of tokens, the encoder's output is as long."""
    encoded = cached.encode(examples[0])["encoder_output"]
    shape: list[Dimension] = [*encoded.shape]
    if spec.role == "tokens" and spec.shape:
        shape[2] = spec.shape[1]

    def episode(*_: Any) -> Steps:
        states = model.get_encoder()(examples[0], return_dict=True)
        tokens = torch.tensor([[cached.start_token]])
        for position in torch.arange(2).split(1):
            logits = model(encoder_outputs=states, decoder_input_ids=tokens, use_cache=False).logits[:, -1:]
            logits = cached.ruled(logits, position)
            yield (
                {"input_ids": tokens[:, -1:], "encoder_output": encoded, "cache_position": position},
                [logits],
            )
            tokens = torch.cat([tokens, logits.argmax(-1)], 1)

    inputs = [
        InputSpec("input_ids", torch.int64, [1, 1], role="tokens", range=(0, 0)),
        InputSpec("encoder_output", torch.float32, shape),
        InputSpec("cache_position", torch.int64, [1], range=(0, cached.length - 1)),
    ]
    decoder = SourceMethod(
        "text_decoder", lambda given: cached.decode(**given), inputs, episode=episode, episode_is_real=True
    )
    return [stateless("encoder", cached.encode, spec, examples), decoder]
