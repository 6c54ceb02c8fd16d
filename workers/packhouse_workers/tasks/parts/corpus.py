"""The texts that a causal language model is judged and calibrated on, by transformers' own code."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.config.chat_files import Chat
from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_workers.sandbox import progress
from packhouse_workers.tasks.protocol import Query

# In tokens. Short lines are joined into passages.
PASSAGE, LONG_TEXT, _SHORTEST_PASSAGE = 192, 640, 96
_PROMPT, _REPLY, _OWN_TEXT = 16, 48, 96
_WRITTEN_AT_ONCE, _DRAWN_AMONG = 48, 100


@dataclass(frozen=True)
class Text:
    # What to ask for a greedy continuation.
    query: Query
    tokens: list[int]
    # So many of them only lead in to those that are scored.
    unscored: int = 0


@dataclass(frozen=True)
class Corpus:
    model: Any
    tokenizer: Any
    context: int
    # Gives the settings for writing so many tokens.
    generation: Callable[..., Any]

    def texts(self, samples: Sequence[Item | Chat]) -> Iterator[Text]:
        text = ""
        for number, sample in enumerate(samples, 1):
            if isinstance(sample, Chat):
                yield self.conversation(sample)
                continue
            text = f"{text}\n{sample.content}".lstrip()
            tokens = self.encode(text)
            if len(tokens) >= _SHORTEST_PASSAGE or (number == len(samples) and len(tokens) > 2):
                prompt = self.decode(tokens[: min(_PROMPT, len(tokens) - 1, self.context // 2)])
                yield Text(Query(Item("text", prompt, sample.place)), tokens[: min(PASSAGE, self.context)])
                text = ""

    def conversation(self, chat: Chat) -> Text:
        """One that ends with a question gets the model's own reply."""
        if not self.tokenizer.chat_template:
            raise InputError(f"samples: {chat.place} is a chat, and the model has no chat template")
        query = Query(Item("text", chat.question, chat.place), chat=True)
        if len(self.prompt(query)) >= self.context:
            raise InputError(f"samples: the question of {chat.place} is longer than the context")
        is_open = chat.messages[-1]["role"] != "assistant"
        tokens = self.encode(self.chat(chat.messages, is_open), is_framed=True)
        if is_open and len(tokens) < self.context:
            reply = self.greedy(tokens, min(_REPLY, self.context - len(tokens)))
            return Text(query, tokens + reply, len(tokens) - 1)
        tokens = tokens[: min(LONG_TEXT, self.context)]
        return Text(query, tokens, max(len(tokens) - PASSAGE, 0))

    def own_texts(self, sentences: Sequence[Item], wanted: int, seed: int) -> Iterator[list[int]]:
        """What the model writes from the sentences' first words, up to about `wanted` tokens."""
        length = min(_OWN_TEXT, self.context)
        chosen = itertools.islice(itertools.cycle(sentences), max(-(-wanted // length), 0))
        starts = [self.encode(str(item.content))[: length // 8] for item in chosen]
        torch.manual_seed(seed)
        for first in range(0, len(starts), _WRITTEN_AT_ONCE):
            progress(message="writing text to calibrate on")
            batch = starts[first : first + _WRITTEN_AT_ONCE]
            ids = torch.tensor([each[: min(map(len, batch))] for each in batch])
            with _quick_attention(self.model):
                written = self._generate(ids, length - ids.shape[1], self._drawn)
            for number, tokens in enumerate(written.tolist()):
                yield self._as_chat(tokens) if number % 4 == 3 and self.tokenizer.chat_template else tokens

    def _drawn(self, _: Tensor, scores: Tensor) -> Tensor:
        """Makes a drawn token the likeliest. transformers would draw a number for each in the vocabulary."""
        scores[:, self.generation(1).eos_token_id or []] = -torch.inf
        best = scores.topk(min(_DRAWN_AMONG, scores.shape[1]))
        drawn = best.indices.gather(1, torch.multinomial(best.values.softmax(1), 1))
        return scores.scatter_(1, drawn, torch.inf)

    def _as_chat(self, tokens: list[int]) -> list[int]:
        """So that calibration also sees the tokens that frame a chat."""
        parts = {"user": tokens[:_PROMPT], "assistant": tokens[_PROMPT:]}
        messages = [{"role": role, "content": self.decode(part)} for role, part in parts.items()]
        return self.encode(self.chat(messages, is_open=False), is_framed=True)[: len(tokens)]

    def prompt(self, query: Query) -> list[int]:
        text = str(query.item.content)
        return self.encode(self.asking(text) if query.chat else text, is_framed=query.chat)

    def asking(self, question: str) -> str:
        return self.chat([{"role": "user", "content": question}], is_open=True)

    def chat(self, messages: list[dict[str, str]], is_open: bool) -> str:
        import jinja2

        try:
            return str(
                self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=is_open)
            )
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template refuses a chat: {error}") from None

    def encode(self, text: str, is_framed: bool = False) -> list[int]:
        """A chat template writes the special tokens itself."""
        return list(self.tokenizer(text, verbose=False, add_special_tokens=not is_framed)["input_ids"])

    def decode(self, tokens: list[int]) -> str:
        return str(
            self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        return self._generate(torch.tensor([prompt]), count)[0, len(prompt) :].tolist()

    def _generate(self, ids: Tensor, count: int, *rules: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        written: Tensor = self.model.generate(
            ids, self.generation(count), list(rules), attention_mask=torch.ones_like(ids)
        )
        return written


@contextmanager
def _quick_attention(model: Any) -> Iterator[None]:
    """The plain one copies the whole cache for each head, on each token."""
    plain = model.config._attn_implementation
    model.config._attn_implementation = "sdpa" if model._supports_sdpa else plain
    try:
        yield
    finally:
        model.config._attn_implementation = plain
