"""What the tasks that write text have in common."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

from packhouse_shared.errors import InputError
from packhouse_shared.task_file import TOKENIZER_FILE, Answer, GenerationSettings, TokenizerRecord
from packhouse_workers.sources import tokenizing
from packhouse_workers.sources.samples.stock import EXAMPLE_TEXTS
from packhouse_workers.sources.stop_tokens import stop_tokens
from packhouse_workers.tasks.parts.decoding import Decoder, streamed
from packhouse_workers.tasks.protocol import Case, Packer, Packing, Query, Task
from packhouse_workers.verify.runtime import Runtime


class WritingTask(Task):
    writes_text, compares_tensors = True, False

    @cached_property
    def settings(self) -> GenerationSettings:
        assert self.file.generation
        return self.file.generation

    @cached_property
    def tokenizer(self) -> Any:
        return tokenizing.read_tokenizer(self.assets / TOKENIZER_FILE)

    def tokens_to_write(self, query: Query, taken: int, usual: int) -> int:
        context = self.settings.context
        wanted = query.max_tokens or min(usual, context - taken)
        if not 0 < wanted <= context - taken:
            more = (
                f"and {query.max_tokens:,} more are asked for" if query.max_tokens else "which leaves no room"
            )
            raise InputError(
                f"{query.item.place}: the prompt takes {taken:,} of the context's {context:,} tokens, {more}"
            )
        return wanted

    def written(self, decoder: Decoder, query: Query) -> Answer:
        """By an encoder-decoder model."""
        settings = self.settings
        assert settings.start_token is not None
        count = self.tokens_to_write(query, 1, settings.context)
        tokens = decoder.greedy([settings.start_token], count, settings.stop_tokens)
        return {"text": streamed(self.tokenizer, [], tokens, query.stream)}

    def rehearse(self, runtime: Runtime, case: Case) -> None:
        """Runs the model on a calibration case, for a conversion that watches it."""
        self.answer(runtime, case.query)


class WritingPacker(Packer):
    reference = "transformers"

    def __init__(self, job: Packing) -> None:
        super().__init__(job)
        folder = self.source.folder
        if not folder or not self.fits(self.source.module):
            raise InputError(f"task: {type(self.source.module).__name__} is no model for {self.options.name}")
        if not tokenizing.has_tokenizer(folder):
            raise InputError(
                f"task: {self.options.name} needs the model's tokenizer, and its folder has none"
            )
        self.model: Any = self.source.module
        self.own_tokenizer = tokenizing.load_tokenizer(folder)
        self.stops = stop_tokens(folder) or [
            each for each in [self.own_tokenizer.eos_token_id] if each is not None
        ]

    @staticmethod
    @abstractmethod
    def fits(model: Any) -> bool: ...

    @classmethod
    def suits(cls, source: Any) -> bool:
        return cls.fits(source.module) and tokenizing.has_tokenizer(source.folder)

    def context(self, positions: int | None, usual: int) -> int:
        """`positions` is the most that the model has."""
        context = self.options.context or min(positions or usual, usual)
        if positions and context > positions:
            raise InputError(f"task.context: the model has only {positions:,} positions")
        return context

    def ship_tokenizer(self) -> TokenizerRecord:
        assert self.source.folder
        own, rows = self.own_tokenizer, self.model.get_output_embeddings().out_features
        tokenizing.check_belongs(own, self.source.folder, rows)
        tokenizer = tokenizing.standalone(own)
        tokenizing.check_same(tokenizer, own, EXAMPLE_TEXTS)
        return tokenizing.ship(tokenizer, None, 0, self.job.assets)

    def plain_generation(self, count: int, **options: Any) -> Any:
        """The checkpoint may ask for sampling, beams or penalties, which are for an app to add."""
        import transformers

        neutral = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        padding = self.own_tokenizer.pad_token_id
        return transformers.GenerationConfig(
            **neutral | {"min_length": 0, "max_new_tokens": count} | options,
            eos_token_id=self.stops or None,
            pad_token_id=next(iter(self.stops), 0) if padding is None else padding,
        )
