"""A picture goes in, and a probability for each label comes out."""

from collections.abc import Callable

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.classifying import ClassifierPacker, Classifying
from packhouse_workers.tasks.parts.one_call import OneCallTask, named_results
from packhouse_workers.tasks.parts.pictures import PicturePacker, PictureTask
from packhouse_workers.verify.runtime import Runtime


class ImageClassification(Classifying, PictureTask):
    pass


class _Packer(ClassifierPacker, PicturePacker):
    task_class = ImageClassification

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        return "ForImageClassification" in type(source.module).__name__ and cls.reads_pictures(source)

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
