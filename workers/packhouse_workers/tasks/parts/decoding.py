"""Feeds tokens to a package that keeps a cache, in whichever form its format takes them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.config.inputs import largest
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Method
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.verify.runtime import Runtime, call

# So many rows of logits are about 100 MB.
_MOST_AT_ONCE = 512
_FED_ALONE = 2


def is_decoder(method: Method) -> bool:
    """Whether it is one of ours: its first state is a cache of [_, heads, tokens, width]."""
    names = [port.name for port in method.inputs]
    is_placed = names[:1] == ["input_ids"] and names[-1] in ("cache_position", "causal_mask")
    return is_placed and bool(method.state) and len(method.state[0].shape) == 4


def step_inputs(method: Method, tokens: Sequence[int], start: int) -> Tensors:
    inputs, end = {"input_ids": torch.tensor([tokens])}, start + len(tokens)
    for port in method.inputs:
        if port.name == "cache_position":
            inputs[port.name] = torch.arange(start, start + 1 if port.shape == [1] else end)
        elif port.name == "causal_mask":
            inputs[port.name] = torch.zeros(1, 1, 1, end + 1)
    return inputs


class Decoder:
    """One text. It overwrites the cache of the text before, so the runtime needs no reset."""

    def __init__(self, runtime: Runtime, method: Method, others: Tensors | None = None) -> None:
        self._runtime, self._method, self._others = runtime, method, others or {}
        self._most = min(largest(method.inputs[0].shape[1]), _MOST_AT_ONCE)
        self._position = 0

    def restarted(self) -> "Decoder":
        return Decoder(self._runtime, self._method, self._others)

    def feed(self, tokens: Sequence[int]) -> Tensor:
        """Gives the logits of the next token."""
        for start in range(0, len(tokens), self._most):
            logits = self._call(tokens[start : start + self._most])
        return logits[-1]

    def rows(self, tokens: Sequence[int]) -> Iterator[Tensor]:
        """The logits after each token. The last ones go in alone, as they do when a text is written."""
        gives_all = self._method.outputs[0].shape[1:-1] not in ([], [1])
        together = max(len(tokens) - _FED_ALONE, 0) if gives_all else 0
        for start in range(0, together, self._most):
            yield from self._call(tokens[start : min(start + self._most, together)])
        for token in tokens[together:]:
            yield self.feed([token])

    def greedy(self, prompt: Sequence[int], count: int, stops: Sequence[int]) -> Iterator[int]:
        for _ in range(count):
            token = int(self.feed(prompt).argmax())
            if token in stops:
                return
            yield token
            prompt = [token]

    def _call(self, tokens: Sequence[int]) -> Tensor:
        inputs = step_inputs(self._method, tokens, self._position) | self._others
        logits, end = call(self._runtime, self._method, inputs)["logits"], self._position + len(tokens)
        if not logits.sum().isfinite():
            raise RefusedError(f"the logits at position {end - 1} are NaN or infinite")
        self._position = end
        return logits.reshape(-1, logits.shape[-1])


def streamed(
    tokenizer: Any, before: Sequence[int], tokens: Iterator[int], stream: Callable[[str], None]
) -> str:
    """The text that `tokens` add. A piece is held back until its last character is whole."""
    ids, text, sent = list(before), "", 0
    skipped = len(tokenizer.decode(ids))
    for token in tokens:
        ids.append(token)
        text = tokenizer.decode(ids)[skipped:]
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):
            stream(text[sent:])
            sent = len(text)
    if text[sent:]:
        stream(text[sent:])
    return text
