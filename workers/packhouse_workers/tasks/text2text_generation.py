"""A text goes in, and an encoder-decoder model writes another: a translation, a summary or an answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import InputError
from packhouse_shared.interface import Range
from packhouse_shared.task_file import Answer, GenerationSettings, TaskFile, TextSettings
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.stock import EXAMPLE_TEXTS
from packhouse_workers.tasks.parts import divergence, encoder_decoder
from packhouse_workers.tasks.parts.decoding import Decoder, streamed
from packhouse_workers.tasks.parts.writing import WritingPacker, WritingTask
from packhouse_workers.tasks.protocol import Case, Observed, Query, Task
from packhouse_workers.verify.runtime import Runtime

_USUAL_CONTEXT, _VARIED_TOKENS = 512, 128
_MOST_JUDGED, _MOST_LEARNT, _WRITTEN = 8, 32, 32


class Text2Text(WritingTask):
    takes = "text"

    def _decoder(self, runtime: Runtime, query: Query) -> Decoder:
        assert self.file.text
        if query.chat:
            raise InputError(f"--chat doesn't apply to {self.file.task}")
        ids = self.tokenizer.encode(self.file.text.prefix + str(query.item.content)).ids
        if not 0 < len(ids) <= self.file.text.max_length:
            raise InputError(
                f"{query.item.place}: the text has {len(ids):,} tokens, "
                f"and the package takes 1 to {self.file.text.max_length:,}"
            )
        return encoder_decoder.decoder_for(runtime, {self.file.text.ids: torch.tensor([ids])})

    def answer(self, runtime: Runtime, query: Query) -> Answer:
        return self.written(self._decoder(runtime, query), query)

    def observe(self, runtime: Runtime, case: Case) -> Answer:
        decoder = self._decoder(runtime, case.query)
        found = divergence.compare(decoder.rows(case.arrays["tokens"].tolist()), case.arrays)
        if found["same"] == found["rows"]:
            # Then a greedy text takes the very same steps.
            tokens = (
                each for each in case.arrays["following"].tolist() if each not in self.settings.stop_tokens
            )
            return found | {"text": streamed(self.tokenizer, [], tokens, case.query.stream)}
        return found | self.written(decoder.restarted(), case.query)

    def figures(self, observed: Observed) -> dict[str, float | None]:
        # The model's own greedy text is far likelier to it than a person's, so its perplexity says little.
        return {
            name: value for name, value in divergence.figures(observed).items() if "perplexity" not in name
        }


class _Packer(WritingPacker):
    task_class = Text2Text

    @staticmethod
    def fits(model: Any) -> bool:
        is_seq2seq = hasattr(model, "generation_config") and model.config.is_encoder_decoder
        return bool(is_seq2seq and model.can_generate() and model.main_input_name == "input_ids")

    def finish(self) -> SourceModel:
        from packhouse_workers.sources.huggingface.cached_seq2seq import CachedSeq2Seq, Rule

        positions = getattr(self.model.config, "max_position_embeddings", None)
        self._context = self.context(positions, positions or _USUAL_CONTEXT)
        own = self.model.generation_config
        never = [
            *(own.suppress_tokens or ()),
            *(word[0] for word in own.bad_words_ids or () if len(word) == 1),
        ]
        first = [] if own.forced_bos_token_id is None else [Rule(only=[own.forced_bos_token_id])]
        # Only some tokens take a model past fp16's range, so a repair has to see many.
        varied = " ".join(str(item.content) for item in self.items[1::2][:_MOST_LEARNT])
        lengths = {EXAMPLE_TEXTS[0]: _VARIED_TOKENS, "Hi": 2, varied: _VARIED_TOKENS}
        examples = [
            self._encode(text)[:, : min(most, self._context)] for text, most in lengths.items() if text
        ]
        self._cached = CachedSeq2Seq(
            self.model, self._context, [*first, Rule(never=never)], examples[0]
        ).eval()
        spec = InputSpec(
            "input_ids", torch.int64, [1, Range(min=1, max=self._context)], role="tokens", range=(0, 0)
        )
        methods = encoder_decoder.methods(self._cached, self.model, spec, examples)
        return replace(self.source, module=self._cached, methods=methods)

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        tokenizer, context = self.ship_tokenizer(), self._context
        return TaskFile(
            task=self.options.name,
            text=TextSettings(
                tokenizer=tokenizer, ids="input_ids", max_length=context, prefix=self.options.prompt or ""
            ),
            generation=GenerationSettings(
                tokenizer=tokenizer,
                context=context,
                stop_tokens=self.stops,
                start_token=self._cached.start_token,
            ),
        )

    def cases(self, task: Task, eager: Runtime, learnt: Collection[int]) -> Iterator[Case]:
        count = min(_WRITTEN, self._context - 1)
        items = [item for item in self.items if self._encode(str(item.content)).shape[1] <= self._context]
        if not items:
            raise InputError(f"samples: every text is longer than the context of {self._context:,} tokens")
        judged = items[::2][:_MOST_JUDGED]
        for item in judged:
            ids = self._encode(str(item.content))
            settings = self.plain_generation(count, decoder_start_token_id=self._cached.start_token)
            tokens = self.model.generate(ids, settings)[0]
            logits = self.model(input_ids=ids, decoder_input_ids=tokens[None, :-1], use_cache=False).logits[0]
            logits = self._cached.ruled(logits, torch.arange(len(logits)))
            text = self.own_tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            arrays = {"tokens": tokens[:-1], **divergence.predictions(logits, tokens[1:])}
            yield Case(Query(item, max_tokens=count), {"text": text}, arrays=arrays)
        for item in [each for each in items if each not in judged][:_MOST_LEARNT]:
            yield Case(Query(item, max_tokens=count), {}, calibration=True)

    def _encode(self, text: str) -> Tensor:
        return torch.tensor(
            [self.own_tokenizer((self.options.prompt or "") + text, verbose=False)["input_ids"]]
        )


PACKER = _Packer
