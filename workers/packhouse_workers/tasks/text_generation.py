"""A prompt goes in, and a causal language model continues it."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import torch

from packhouse_shared.config.chat_files import Chat, is_chat_file, read_chats
from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Range
from packhouse_shared.task_file import TOKENIZER_FILE, Answer, GenerationSettings, TaskFile
from packhouse_workers.sources.model import InputSpec, SourceModel, Steps
from packhouse_workers.sources.samples import stock
from packhouse_workers.tasks.parts import divergence
from packhouse_workers.tasks.parts.corpus import LONG_TEXT, PASSAGE, Corpus, Text
from packhouse_workers.tasks.parts.decoding import Decoder, streamed
from packhouse_workers.tasks.parts.writing import WritingPacker, WritingTask
from packhouse_workers.tasks.protocol import Case, Observed, Query, Task
from packhouse_workers.verify.runtime import Runtime, TextWriter, find_method

_USUAL_CONTEXT, _USUAL_TOKENS = 2048, 128
_MOST_JUDGED, _WRITTEN = 6, 12
_STOCK_QUESTION = "Why is the sea salty, and what would happen if I drank it?"
_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"


class TextGeneration(WritingTask):
    takes = "text"

    def prompt(self, query: Query) -> tuple[str, list[int]]:
        """As text, without the tokens that start every text, and as all its tokens."""
        text, settings = str(query.item.content), self.settings
        if query.chat and settings.chat_prefix is None:
            raise InputError("--chat needs a chat template, and this model has none")
        if query.chat:
            text = f"{settings.chat_prefix}{text}{settings.chat_suffix}"
        if not (ids := self.tokenizer.encode(text, add_special_tokens=not query.chat).ids):
            raise InputError(f"{query.item.place}: the text has no tokens")
        return text, ids

    def answer(self, runtime: Runtime, query: Query) -> Answer:
        prompt = self.prompt(query)[1]
        return {"text": streamed(self.tokenizer, prompt, self._write(runtime, query, prompt), query.stream)}

    def _write(self, runtime: Runtime, query: Query, prompt: list[int]) -> Iterator[int]:
        count = self.tokens_to_write(query, len(prompt), _USUAL_TOKENS)
        return Decoder(runtime, find_method(runtime, None)).greedy(prompt, count, self.settings.stop_tokens)

    def rehearse(self, runtime: Runtime, case: Case) -> None:
        Decoder(runtime, find_method(runtime, None)).feed(case.arrays["tokens"].tolist())

    def observe(self, runtime: Runtime, case: Case) -> Answer:
        tokens, decoder = case.arrays["tokens"].tolist(), Decoder(runtime, find_method(runtime, None))
        unscored = len(tokens) - len(case.arrays["following"])
        if unscored:
            decoder.feed(tokens[:unscored])
        found = divergence.compare(decoder.rows(tokens[unscored:]), case.arrays)
        text, prompt = self.prompt(case.query)
        written = list(self._write(runtime, case.query, prompt))
        found["text"] = streamed(self.tokenizer, prompt, iter(written), case.query.stream)
        if isinstance(runtime, TextWriter) and "executorch" in self.settings.tokenizer.libraries:
            found["same_in_runner"] = self._is_same_in_runner(runtime, case.query, text, written)
        return found

    def _is_same_in_runner(
        self, runner: TextWriter, query: Query, prompt: str, written: list[int]
    ) -> bool | None:
        # Python's binding can't pass on a part of a character.
        pieces = (self.tokenizer.decode([token], skip_special_tokens=False) for token in written)
        whole = list(itertools.takewhile(lambda piece: "\N{REPLACEMENT CHARACTER}" not in piece, pieces))
        if not whole:
            return None
        start = "" if query.chat else self.settings.text_prefix
        text = runner.write_text(self.assets / TOKENIZER_FILE, start + prompt, len(whole))
        return "".join(text.split()) == "".join("".join(whole).split())

    def figures(self, observed: Observed) -> dict[str, float | None]:
        figures = divergence.figures(observed)
        if runs := [same for _, found in observed if (same := found.get("same_in_runner")) is not None]:
            figures["runner_agreement"] = sum(runs) / len(runs)
        return figures


class _Packer(WritingPacker):
    task_class = TextGeneration

    @staticmethod
    def fits(model: Any) -> bool:
        is_causal = type(model).__name__.endswith(("ForCausalLM", "LMHeadModel"))
        return is_causal and model.main_input_name == "input_ids"

    def finish(self) -> SourceModel:
        from packhouse_workers.sources.huggingface.cached_decoder import cached_decoder

        context = self.context(getattr(self.model.config, "max_position_embeddings", None), _USUAL_CONTEXT)
        self._corpus = Corpus(self.model, self.own_tokenizer, context, self.plain_generation)
        cached = cached_decoder(self.model, context)
        (method,) = cached.methods
        method.inputs[0].shape = [1, Range(min=1, max=context)]
        method.inputs[1].shape = method.inputs[0].shape[1:]
        method.episode, method.episode_is_real = self._episode, True
        return replace(self.source, module=cached.module, methods=cached.methods)

    def _episode(self, inputs: list[InputSpec], generator: torch.Generator) -> Steps:
        """Short, as each row of logits is large. Only the search for faulty operators reads it."""
        tokens = torch.tensor(
            [self._corpus.encode(stock.EXAMPLE_TEXTS[0])[: min(_WRITTEN, self._corpus.context)]]
        )
        logits, last = self.model(input_ids=tokens, use_cache=False).logits, tokens.shape[1] - 1
        for part in (slice(0, last), slice(last, last + 1)):
            step = {"input_ids": tokens[:, part], "cache_position": torch.arange(part.start, part.stop)}
            yield step, [logits[:, part]]

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        corpus = self._corpus
        plain, marked = corpus.encode("a", is_framed=True), corpus.encode("a")
        settings = GenerationSettings(
            tokenizer=self.ship_tokenizer(),
            context=corpus.context,
            stop_tokens=self.stops,
            text_prefix=self.own_tokenizer.decode(marked[: marked.index(plain[0])]),
        )
        if self.own_tokenizer.chat_template and len(around := corpus.asking(_MARK).split(_MARK)) == 2:
            settings.chat_prefix, settings.chat_suffix = around
        return TaskFile(task=self.options.name, generation=settings)

    def stock(self) -> list[Item]:
        passages = (
            resources.files(stock.__package__).joinpath("passages.txt").read_text("utf-8").split("\n\n")
        )
        return [Item("text", text.strip(), f"stock passage {n}") for n, text in enumerate(passages, 1)]

    def cases(self, task: Task, eager: Runtime, learnt: Collection[int]) -> Iterator[Case]:
        corpus, path, wanted = self._corpus, self.job.samples, self.options.calibration_tokens or 0
        texts = corpus.texts(read_chats(path) if path and is_chat_file(path) else self.items)
        first = list(itertools.islice(texts, 2 * _MOST_JUDGED))
        if not first:
            raise InputError("samples: there is too little text to judge a language model on")
        judged, spare = (first[::2], first[1::2]) if path else (first, [])
        yield from map(self._case, [*judged, *self._further(judged)])

        sentences = stock.stock_items("text", self.job.scratch)
        given = itertools.chain(spare, texts)
        while wanted > 0 and (text := next(given, None)):
            wanted -= len(text.tokens)
            yield _rehearsal(text.tokens)
        yield from map(_rehearsal, corpus.own_texts(sentences, wanted, self.job.config.seed))

    def _further(self, judged: list[Text]) -> Iterator[Text]:
        """The end of a long text, which comes in parts and outruns a sliding window; and a chat."""
        corpus = self._corpus
        whole = [token for text in judged for token in text.tokens][: min(LONG_TEXT, corpus.context)]
        if len(whole) > PASSAGE:
            yield Text(judged[0].query, whole, len(whole) - 1 - _WRITTEN)
        if self.own_tokenizer.chat_template and not any(text.query.chat for text in judged):
            has_room = len(corpus.encode(corpus.asking(_STOCK_QUESTION))) + _WRITTEN < corpus.context
            if has_room:
                yield corpus.conversation(
                    Chat([{"role": "user", "content": _STOCK_QUESTION}], "a stock question")
                )

    def _case(self, text: Text) -> Case:
        corpus, ids = self._corpus, torch.tensor(text.tokens)
        logits = self.model(input_ids=ids[None, :-1], use_cache=False).logits[0, text.unscored :]
        arrays = {"tokens": ids[:-1], **divergence.predictions(logits, ids[text.unscored + 1 :])}
        prompt = corpus.prompt(text.query)
        count = min(_WRITTEN, corpus.context - len(prompt))
        written = corpus.decode(prompt + corpus.greedy(prompt, count))[len(corpus.decode(prompt)) :]
        return Case(replace(text.query, max_tokens=count), {"text": written}, arrays=arrays)


def _rehearsal(tokens: list[int]) -> Case:
    return Case(Query(Item("text", "", "calibration")), {}, True, {"tokens": torch.tensor(tokens)})


PACKER = _Packer
