"""A text goes in, and a probability for each label comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.one_call import OneCallTask
from packhouse_workers.tasks.parts.texts import TextPacker, TextTask
from packhouse_workers.tasks.protocol import Observed
from packhouse_workers.verify.runtime import Runtime


class TextClassification(TextTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        return labels.ranked(outputs["probabilities"], self.file.labels)

    def figures(self, observed: Observed) -> dict[str, float | None]:
        return labels.label_figures(observed)


class _Packer(TextPacker):
    task_class, outputs = TextClassification, ("probabilities",)

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        # A model that scores how two texts relate has no use for one.
        judges_pairs = len(source.labels) < 2 or any("entail" in label.lower() for label in source.labels)
        is_classifier = type(source.module).__name__.endswith("ForSequenceClassification")
        return is_classifier and not judges_pairs and cls.reads_text(source)

    def finish(self) -> SourceModel:
        self._labels = labels.task_labels(self.job)
        self._activation = labels.activation(self.job, len(self._labels))
        return replace(super().finish(), labels=self._labels)

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        return {"probabilities": self._activation(labels.class_scores(results, self._labels, 2))}

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        return super().describe(inputs).model_copy(update={"labels": self._labels})

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        if not self.own_tokenizer:
            return self.eager_pipeline(task, eager)
        classify = self.transformers_pipeline(task)
        options = {"top_k": labels.KEPT_LABELS, "function_to_apply": self.options.activation}
        return lambda item: {"labels": classify(item.content, truncation=True, **options)}


PACKER = _Packer
