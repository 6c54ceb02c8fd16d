"""A recording goes in, and its words come out: by Whisper's decoder, or by a CTC model's frames."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from packhouse_shared.config.sample_files import Item
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Range
from packhouse_shared.task_file import Answer, GenerationSettings, SoundSettings, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples import stock
from packhouse_workers.sources.samples.media import read_sound
from packhouse_workers.tasks.parts import encoder_decoder
from packhouse_workers.tasks.parts.log_mel import LogMel
from packhouse_workers.tasks.parts.words import word_error_rate
from packhouse_workers.tasks.parts.writing import WritingPacker, WritingTask
from packhouse_workers.tasks.protocol import Case, Observed, Query, Task
from packhouse_workers.verify.runtime import Runtime, call, find_method

if TYPE_CHECKING:
    from packhouse_workers.sources.huggingface.cached_seq2seq import Rule

_MOST_JUDGED, _MOST_LEARNT = 32, 8
# In seconds.
_CTC_WINDOW, _SHORTEST, _PAUSE, _CUT_WITHIN = 30, 0.1, 0.2, 5


def windows(item: Item, settings: SoundSettings) -> Iterator[Tensor]:
    """A recording that is too long for one call is cut at the quietest moment near each window's end."""
    wave, _ = read_sound(item, settings.rate)
    pause, most = int(_PAUSE * settings.rate), settings.max_samples
    while len(wave) > most:
        start = max(most - _CUT_WITHIN * settings.rate, most // 2)
        quietest = int(wave[start:most].unfold(0, pause, pause // 4).square().sum(1).argmin())
        cut = start + quietest * (pause // 4) + pause // 2
        yield wave[:cut]
        wave = wave[cut:]
    yield torch.nn.functional.pad(wave, (0, max(settings.min_samples - len(wave), 0)))


class SpeechRecognition(WritingTask):
    takes = "sound"

    def answer(self, runtime: Runtime, query: Query) -> Answer:
        assert self.file.sound
        if query.chat or (query.max_tokens and not self.file.generation):
            raise InputError(f"{'--chat' if query.chat else '--max-tokens'} doesn't apply to this package")
        texts: list[str] = []
        for wave in windows(query.item, self.file.sound):
            outputs = call(runtime, find_method(runtime, "forward"), {"audio": wave})
            if self.file.generation:
                texts.append(self.written(encoder_decoder.decoder_for(runtime, outputs), query)["text"])
            else:
                frames = outputs["logits"][0].argmax(-1).unique_consecutive()
                texts.append("".join(self.file.sound.symbols[each] for each in frames))
                query.stream(f"{texts[-1]} ")
        return {"text": _joined(texts)}

    def figures(self, observed: Observed) -> dict[str, float | None]:
        return {"word_error_rate": word_error_rate(observed)}


def _joined(texts: list[str]) -> str:
    return " ".join(" ".join(texts).split())


class _Packer(WritingPacker):
    task_class = SpeechRecognition

    @staticmethod
    def fits(model: Any) -> bool:
        is_ctc = type(model).__name__.endswith("ForCTC") and model.main_input_name == "input_values"
        return is_ctc or type(model).__name__ == "WhisperForConditionalGeneration"

    def finish(self) -> SourceModel:
        import transformers

        try:
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(self.source.folder)
        except (OSError, ValueError):
            raise InputError(
                f"task: {self.options.name} needs the model's preprocessor_config.json"
            ) from None
        self._is_ctc, rate = not self.model.config.is_encoder_decoder, self._extractor.sampling_rate
        most = _CTC_WINDOW * rate if self._is_ctc else self._extractor.n_samples
        self._sound = SoundSettings(rate=rate, min_samples=int(_SHORTEST * rate), max_samples=most)
        spec = InputSpec("audio", torch.float32, [Range(min=self._sound.min_samples, max=most)])
        wave = next(windows(self.stock()[0], self._sound))
        examples = [wave, wave[: len(wave) // 2]]
        return self._finish_ctc(spec, examples) if self._is_ctc else self._finish_whisper(spec, examples)

    def _finish_ctc(self, spec: InputSpec, examples: list[Tensor]) -> SourceModel:
        if self.options.language:
            raise InputError("task.language: a CTC model can't be told its language")

        def recognize(audio: Tensor) -> Tensors:
            values = audio[None]
            if self._extractor.do_normalize:
                values = values - values.mean(1, keepdim=True)
                values = values * (values.square().mean(1, keepdim=True) + 1e-7).rsqrt()
            return {"logits": self.model(values).logits}

        return replace(self.source, methods=[encoder_decoder.stateless("forward", recognize, spec, examples)])

    def _finish_whisper(self, spec: InputSpec, examples: list[Tensor]) -> SourceModel:
        from packhouse_workers.sources.huggingface.cached_seq2seq import CachedSeq2Seq

        log_mel, features = LogMel(self._extractor), self._features(examples[0])
        cached = CachedSeq2Seq(self.model, self.model.config.max_target_positions, self._rules(), features)
        cached.log_mel = log_mel
        front_end = encoder_decoder.stateless("forward", log_mel, spec, examples[:1])
        taken = InputSpec("features", torch.float32, [*features.shape])
        methods = [front_end, *encoder_decoder.methods(cached, self.model, taken, [features])]
        return replace(self.source, module=cached.eval(), methods=methods)

    def _rules(self) -> list["Rule"]:
        """The package itself names the language, the job and no timestamps, as a runner forces nothing."""
        from packhouse_workers.sources.huggingface.cached_seq2seq import Rule

        own, language = self.model.generation_config, self.options.language
        languages = {name.strip("<|>"): token for name, token in getattr(own, "lang_to_id", {}).items()}
        if not hasattr(own, "no_timestamps_token_id"):
            raise InputError("task: the model's generation_config.json names no `no_timestamps_token_id`")
        if language and language not in (languages or ["en"]):
            raise InputError(
                f"task.language: the model has no {language!r}; {suggestion(language, languages or ['en'])}"
            )
        rules = []
        if languages:
            spoken = [languages[language]] if language else list(languages.values())
            rules = [Rule(only=spoken), Rule(only=[own.task_to_id["transcribe"]])]
        never = own.suppress_tokens or []
        first = Rule(never=[*never, *(own.begin_suppress_tokens or ())])
        return [*rules, Rule(only=[own.no_timestamps_token_id]), first, Rule(never=never)]

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        if self._is_ctc:
            own = self.own_tokenizer
            spellings = {own.pad_token: "", getattr(own, "word_delimiter_token", " "): " "}
            names = own.convert_ids_to_tokens(list(range(self.model.config.vocab_size)))
            symbols = [spellings.get(name, name) for name in names]
            self._sound.symbols = [
                each.lower() if getattr(own, "do_lower_case", False) else each for each in symbols
            ]
            return TaskFile(task=self.options.name, sound=self._sound)
        generation = GenerationSettings(
            tokenizer=self.ship_tokenizer(),
            context=self.model.config.max_target_positions,
            stop_tokens=self.stops,
            start_token=self.model.generation_config.decoder_start_token_id,
        )
        return TaskFile(task=self.options.name, generation=generation, sound=self._sound)

    def stock(self) -> list[Item]:
        files = sorted(Path(str(resources.files(stock.__package__))).glob("speech/*.wav"))
        return [Item("sound", file, f"stock recording {file.stem}") for file in files]

    def cases(self, task: Task, eager: Runtime, learnt: Collection[int]) -> Iterator[Case]:
        taught = self.items[1::3][:_MOST_LEARNT]
        judged = itertools.islice((item for item in self.items if item not in taught), _MOST_JUDGED)
        for item in (*judged, *taught):
            texts = [self._transcribe(wave) for wave in windows(item, self._sound)]
            yield Case(Query(item), {"text": _joined(texts)}, calibration=item in taught)

    def _transcribe(self, wave: Tensor) -> str:
        if self._is_ctc:
            return str(self.own_tokenizer.decode(self.model(self._features(wave)).logits[0].argmax(-1)))
        is_told = hasattr(self.model.generation_config, "lang_to_id")
        options = {"language": self.options.language, "task": "transcribe"} if is_told else {}
        tokens = self.model.generate(self._features(wave), do_sample=False, num_beams=1, **options)[0]
        return str(
            self.own_tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def _features(self, wave: Tensor) -> Tensor:
        found = self._extractor(wave.numpy(), sampling_rate=self._sound.rate, return_tensors="pt")
        features: Tensor = found[self.model.main_input_name]
        return features


PACKER = _Packer
