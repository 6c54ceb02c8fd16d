"""What the tasks that give one probability for each label share, whatever goes in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.one_call import OneCallPacker, OneCallTask
from packhouse_workers.tasks.protocol import Observed


class Classifying(OneCallTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        return labels.ranked(outputs["probabilities"], self.file.labels)

    def figures(self, observed: Observed) -> dict[str, float | None]:
        return labels.label_figures(observed)


class ClassifierPacker(OneCallPacker):
    """Goes before the packer of pictures or of texts, whose steps it extends."""

    outputs = ("probabilities",)

    def finish(self) -> SourceModel:
        self._labels = labels.task_labels(self.job)
        self._activation = labels.activation(self.job, len(self._labels))
        return replace(super().finish(), labels=self._labels)

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        return {"probabilities": self._activation(labels.class_scores(results, self._labels, 2))}

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        file: TaskFile = super().describe(inputs)  # type: ignore[safe-super]
        return file.model_copy(update={"labels": self._labels})
