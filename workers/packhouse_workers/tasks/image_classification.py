"""A picture goes in, and a probability for each label comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.one_call import OneCallTask, named_results
from packhouse_workers.tasks.parts.pictures import PicturePacker, PictureTask
from packhouse_workers.tasks.protocol import Observed
from packhouse_workers.verify.runtime import Runtime


class ImageClassification(PictureTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        return labels.ranked(outputs["probabilities"], self.file.labels)

    def figures(self, observed: Observed) -> dict[str, float | None]:
        return labels.label_figures(observed)


class _Packer(PicturePacker):
    task_class, outputs = ImageClassification, ("probabilities",)

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        return "ForImageClassification" in type(source.module).__name__ and cls.reads_pictures(source)

    def finish(self) -> SourceModel:
        self._labels = labels.task_labels(self.job)
        self._activation = labels.activation(self.job, len(self._labels))
        return replace(super().finish(), labels=self._labels)

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        return {"probabilities": self._activation(labels.class_scores(results, self._labels, 2))}

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        return super().describe(inputs).model_copy(update={"labels": self._labels})

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        if self.source.folder and self.processor:
            classify = self.transformers_pipeline(task)
            options = {"top_k": labels.KEPT_LABELS, "function_to_apply": self.options.activation}
            return lambda item: {"labels": classify(read_image(item), **options)}

        def truth(item: Item) -> Answer:
            outputs = self.finished(named_results(self.own_results(task, read_image(item))), {})
            return {"labels": task.decode(outputs, item)["labels"][: labels.KEPT_LABELS]}

        self.reference = "the model"
        return truth


PACKER = _Packer
