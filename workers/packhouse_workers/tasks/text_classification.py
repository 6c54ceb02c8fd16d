"""A text goes in, and a probability for each label comes out."""

from collections.abc import Callable

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Answer
from packhouse_workers.sources.model import SourceModel, judges_pairs
from packhouse_workers.tasks.parts import labels
from packhouse_workers.tasks.parts.classifying import ClassifierPacker, Classifying
from packhouse_workers.tasks.parts.one_call import OneCallTask
from packhouse_workers.tasks.parts.texts import TextPacker, TextTask
from packhouse_workers.verify.runtime import Runtime


class TextClassification(Classifying, TextTask):
    pass


class _Packer(ClassifierPacker, TextPacker):
    task_class = TextClassification

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        is_classifier = type(source.module).__name__.endswith("ForSequenceClassification")
        return is_classifier and not judges_pairs(source.module) and cls.reads_text(source)

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        if not self.own_tokenizer:
            return self.eager_pipeline(task, eager)
        classify = self.transformers_pipeline(task)
        options = {"top_k": labels.KEPT_LABELS, "function_to_apply": self.options.activation}
        return lambda item: {"labels": classify(item.content, truncation=True, **options)}


PACKER = _Packer
