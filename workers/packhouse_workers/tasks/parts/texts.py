"""Tasks that take one text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from packhouse_shared.config.files import locate
from packhouse_shared.config.inputs import largest
from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Range
from packhouse_shared.task_file import Example, TaskFile, TextSettings
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources import tokenizing
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.stock import EXAMPLE_TEXTS
from packhouse_workers.tasks.parts.one_call import OneCallPacker, OneCallTask, as_array, check_one_at_a_time

# Lists of sizes, unlike ranges, stay on the Neural Engine.
_LENGTHS = (32, 64, 128, 256, 512)


class TextTask(OneCallTask):
    takes = "text"

    @cached_property
    def settings(self) -> TextSettings:
        assert self.file.text
        return self.file.text

    @cached_property
    def tokenizer(self) -> Any:
        path = self.assets / self.settings.tokenizer.file
        tokenizer = tokenizing.read_tokenizer(path)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.settings.max_length)
        for example in self.file.examples:
            ids = tokenizer.encode(self.settings.prefix + (example.text or "")).ids
            if ids != example.inputs[self.settings.ids].values[: len(ids)]:
                raise InputError(f"{path} is not the tokenizer that the package was built with")
        return tokenizer

    def tokens(self, item: Item) -> Any:
        return self.tokenizer.encode(self.settings.prefix + str(item.content))

    def encode(self, item: Item) -> Tensors:
        settings, tokens = self.settings, self.tokens(item)
        if not tokens.ids:
            raise InputError(f"{item.place}: the text has no tokens")
        if tokens.overflowing:
            self.warnings.append(f"the text was cut to the package's {settings.max_length} tokens")
        count = len(tokens.ids)
        length = min((each for each in settings.lengths if each >= count), default=count)
        padding = max(length, settings.min_length) - count
        rows = {
            settings.ids: tokens.ids + [settings.pad_id] * padding,
            settings.mask: [1] * count + [0] * padding,
            settings.token_types: [0] * (count + padding),
        }
        return {name: torch.tensor([row]) for name, row in rows.items() if name}


class TextPacker(OneCallPacker):
    prefix = ""
    lowercase = False

    @staticmethod
    def reads_text(source: SourceModel) -> bool:
        takes_tokens = len(source.methods) == 1 and source.methods[0].inputs[0].role == "tokens"
        return takes_tokens and bool(source.folder and tokenizing.has_tokenizer(source.folder))

    @cached_property
    def own_tokenizer(self) -> Any:
        """The source's, as transformers loads it."""
        folder = self.source.folder
        return tokenizing.load_tokenizer(folder) if folder and tokenizing.has_tokenizer(folder) else None

    def longest(self) -> int:
        """The most tokens that the source's own pipeline gives the model."""
        settings: Any = self.source.module.config
        positions = getattr(settings, "max_position_embeddings", None) or _LENGTHS[-1]
        # Some models spend the first two positions on padding, and have two more for that.
        usable = positions - 2 if positions % 8 == 2 else positions
        return int(min(usable, self.own_tokenizer.model_max_length if self.own_tokenizer else usable))

    def default_inputs(self, inputs: list[InputSpec]) -> list[InputSpec]:
        if self.source.folder:
            longest = min(self.longest(), _LENGTHS[-1])
            lengths = [*(each for each in _LENGTHS if each < longest), longest]
            for spec in inputs:
                if spec.role in ("tokens", "mask"):
                    spec.shape = [1, lengths if len(lengths) > 1 else longest]
        return inputs

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        (specs,) = inputs.values()
        ids, *others = specs
        check_one_at_a_time(ids, 2, self.options.name)
        assert ids.shape and ids.dtype
        mask = next((spec for spec in others if spec.role == "mask"), None)
        types = next((spec for spec in others if "type" in spec.name or "segment" in spec.name), None)
        if ids.dtype.is_floating_point or any(spec is not mask and spec is not types for spec in others):
            names = ", ".join(spec.name for spec in specs)
            raise InputError(
                f"task: {self.options.name} gives a model token ids, a mask and token types, not {names}"
            )
        length, tokenizer = ids.shape[1], self._tokenizer(ids)
        pad_id = tokenizing.pad_id(tokenizer, self.own_tokenizer, ids.padding_value)
        settings = TextSettings(
            tokenizer=tokenizing.ship(tokenizer, length, pad_id, self.job.assets),
            ids=ids.name,
            mask=mask and mask.name,
            token_types=types and types.name,
            min_length=length.min if isinstance(length, Range) else 1,
            max_length=largest(length),
            lengths=[]
            if isinstance(length, Range)
            else length
            if isinstance(length, list)
            else [length or 1],
            pad_id=pad_id,
            prefix=self.prefix,
        )
        if self.own_tokenizer:
            texts = [str(item.content) for item in self.items]
            tokenizing.check_same(tokenizer, self.own_tokenizer, texts, self.lowercase)
        return TaskFile(task=self.options.name, text=settings)

    def _tokenizer(self, ids: InputSpec) -> Any:
        if self.options.tokenizer:
            return tokenizing.read_tokenizer(locate(self.job.root, self.options.tokenizer))
        if not self.own_tokenizer or not self.source.folder:
            raise InputError("task.tokenizer: the source has no tokenizer, so name a tokenizer.json here")
        if ids.range:
            tokenizing.check_belongs(self.own_tokenizer, self.source.folder, int(ids.range[1]) + 1)
        return tokenizing.standalone(self.own_tokenizer, self.lowercase)

    def further_items(self, task: OneCallTask) -> list[Item]:
        """A text for each length that the samples may not reach. The last is too long, and is cut."""
        assert isinstance(task, TextTask)
        settings, items = task.settings, []
        words = [word for item in reversed(self.items) for word in str(item.content).split()]
        source = itertools.cycle(words)
        for length in [*settings.lengths[1:-1], settings.max_length]:
            item = Item("text", "", f"samples joined to {length} tokens")
            for word in itertools.islice(source, length):
                item = Item("text", f"{item.content} {word}".strip(), item.place)
                tokens = task.tokens(item)
                if tokens.overflowing or 0.8 * length <= len(tokens.ids) < length < settings.max_length:
                    break
            items.append(item)
        return items

    def example_inputs(self, task: OneCallTask) -> Iterator[tuple[Item, Example]]:
        for text in EXAMPLE_TEXTS:
            item = Item("text", text, "an example")
            inputs = {name: as_array(tensor) for name, tensor in task.encode(item).items()}
            yield item, Example(text=text, inputs=inputs, answer={})

    def transformers_pipeline(self, task: OneCallTask, **options: Any) -> Any:
        import transformers

        assert task.file.text
        self.reference = "transformers' pipeline"
        self.own_tokenizer.model_max_length = task.file.text.max_length
        return transformers.pipeline(
            self.options.name, self.source.module, tokenizer=self.own_tokenizer, device="cpu", **options
        )


def mask_of(inputs: Tensors) -> torch.Tensor:
    ids = next(iter(inputs.values()))
    return next((each for name, each in inputs.items() if "mask" in name.lower()), torch.ones_like(ids))
