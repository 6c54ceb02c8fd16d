"""A text goes in, and its entities come out, each with its place in the text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.matching import found_figures
from packhouse_workers.tasks.parts.one_call import OneCallTask
from packhouse_workers.tasks.parts.texts import TextPacker, TextTask
from packhouse_workers.tasks.protocol import Observed
from packhouse_workers.verify.runtime import Runtime

_NO_ENTITY = "O"
# Under this score a token's label is a near tie, which rounding may decide either way.
_SURE = 0.6


@dataclass
class _Span:
    label: str
    scores: list[float]
    start: int
    end: int


class TokenClassification(TextTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        spans: list[_Span] = []
        for piece in self._pieces(outputs, item):
            label = piece.label[2:] if piece.label.startswith(("B-", "I-")) else piece.label
            if spans and spans[-1].label == label and not piece.label.startswith("B-"):
                spans[-1].scores += piece.scores
                spans[-1].end = piece.end
            else:
                spans.append(replace(piece, label=label))
        found = (span for span in spans if span.label != _NO_ENTITY)
        return {"entities": [_entity(s.label, fmean(s.scores), s.start, s.end, item) for s in found]}

    def _pieces(self, outputs: Tensors, item: Item) -> list[_Span]:
        """Tokens or words, each with its best label."""
        tokens, pieces = self.tokens(item), list[_Span]()
        scores, classes = outputs["probabilities"][0].max(-1)
        words = tokens.word_ids
        for index, (start, end) in enumerate(tokens.offsets):
            if tokens.special_tokens_mask[index]:
                continue
            if self.file.aggregation == "first" and pieces and words[index] == words[index - 1]:
                pieces[-1].end = end
            else:
                pieces.append(
                    _Span(self.file.labels[int(classes[index])], [float(scores[index])], start, end)
                )
        return pieces

    def figures(self, observed: Observed) -> dict[str, float | None]:
        def is_same(first: Answer, second: Answer) -> bool:
            return all(first[key] == second[key] for key in ("label", "start", "end"))

        agreement, error = found_figures(observed, "entities", is_same, _SURE)
        return {"span_agreement": agreement, "score_error": error}


def _entity(label: str, score: float, start: int, end: int, item: Item) -> Answer:
    return {"label": label, "score": score, "start": start, "end": end, "text": str(item.content)[start:end]}


class _Packer(TextPacker):
    task_class, outputs = TokenClassification, ("probabilities",)

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        return type(source.module).__name__.endswith("ForTokenClassification") and cls.reads_text(source)

    def finish(self) -> SourceModel:
        self._labels = labels.task_labels(self.job)
        return replace(super().finish(), labels=self._labels)

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        return {"probabilities": labels.class_scores(results, self._labels, 3).softmax(-1)}

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        own = {"labels": self._labels, "aggregation": self.options.aggregation or "simple"}
        return super().describe(inputs).model_copy(update=own)

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        if not self.own_tokenizer:
            return self.eager_pipeline(task, eager)
        find = self.transformers_pipeline(task, aggregation_strategy=task.file.aggregation)
        return lambda item: {
            "entities": [
                _entity(each["entity_group"], float(each["score"]), each["start"], each["end"], item)
                for each in find(item.content)
            ]
        }


PACKER = _Packer
