"""Tasks whose answer takes one call of one method."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from packhouse_shared.config.sample_files import Item
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import admits
from packhouse_shared.task_file import Answer, Array, Example
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.tasks.protocol import Case, Packer, Query, Task
from packhouse_workers.verify.runtime import Runtime, call, find_method

_EXAMPLE_LABELS = 5


class OneCallTask(Task):
    @abstractmethod
    def encode(self, item: Item) -> Tensors: ...

    @abstractmethod
    def decode(self, outputs: Tensors, item: Item) -> Answer: ...

    def outputs(self, runtime: Runtime, item: Item) -> Tensors:
        outputs = call(runtime, find_method(runtime, None), self.encode(item))
        if broken := [name for name, tensor in outputs.items() if not tensor.isfinite().all()]:
            raise RefusedError(f"{item.place}: the output {broken[0]!r} is NaN or infinite")
        return outputs

    def answer(self, runtime: Runtime, query: Query) -> Answer:
        return self.decode(self.outputs(runtime, query.item), query.item)


class OneCallPacker(Packer):
    # The names of what `finished` gives.
    outputs: tuple[str, ...]

    @abstractmethod
    def default_inputs(self, inputs: list[InputSpec]) -> list[InputSpec]:
        """Is given copies of the source's own."""

    @abstractmethod
    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        """The step that follows the model inside the package."""

    @abstractmethod
    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        """What gives the true answers."""

    @abstractmethod
    def example_inputs(self, task: OneCallTask) -> Iterator[tuple[Item, Example]]: ...

    def finish(self) -> SourceModel:
        method, config = self.source.methods[0], self.job.config
        if method.episode or len(self.source.methods) > 1 or self.source.package:
            raise InputError(f"task: {self.options.name} needs a PyTorch model with one method and no cache")
        own = config.methods.get(method.name)
        chosen = (own and own.outputs) or config.outputs or self.outputs
        if lacking := [name for name in self.outputs if name not in chosen]:
            raise InputError(f"outputs: {self.options.name} needs {', '.join(lacking)} among them")

        def run(inputs: Tensors) -> Tensors:
            results = named_results(method.call(inputs))
            results = results | self.finished(results, inputs)
            for name in chosen:
                if name not in results:
                    raise InputError(f"outputs: the model has no {name!r}; {suggestion(name, results)}")
            return {name: results[name] for name in chosen}

        inputs = self.default_inputs([replace(spec) for spec in method.inputs])
        finished = replace(method, call=run, inputs=inputs, numbers=[])
        # A saved script lacks the step that follows it.
        return replace(self.source, methods=[finished], script=None)

    def tensors(self, task: Task, method: str) -> list[Tensors]:
        assert isinstance(task, OneCallTask)
        return [task.encode(item) for item in self.items]

    def further_items(self, task: OneCallTask) -> list[Item]:
        """Judged too, though never calibrated on."""
        return []

    def cases(self, task: Task, eager: Runtime, learnt: Collection[int]) -> Iterator[Case]:
        assert isinstance(task, OneCallTask)
        truth = self.pipeline(task, eager)
        for number, item in enumerate([*self.items, *self.further_items(task)]):
            yield Case(Query(item), truth(item), calibration=number in learnt)

    def eager_pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        """For a source that has no pipeline of its own."""
        self.reference = "the model"
        return lambda item: task.answer(eager, Query(item))

    def examples(self, task: Task, eager: Runtime) -> list[Example]:
        assert isinstance(task, OneCallTask)
        examples = []
        for item, example in self.example_inputs(task):
            outputs = task.outputs(eager, item)
            example.outputs = {name: as_array(outputs[name]) for name in self.outputs}
            example.answer = task.decode(outputs, item)
            if "labels" in example.answer:
                del example.answer["labels"][_EXAMPLE_LABELS:]
            examples.append(example)
        return examples


def as_array(tensor: torch.Tensor) -> Array:
    values = tensor.flatten().tolist()
    if tensor.is_floating_point():
        values = [float(f"{value:.7g}") for value in values]
    return Array(shape=list(tensor.shape), values=values)


def named_results(result: Any) -> Tensors:
    """The tensors at the top of a model's result. Those without names are `output`, or `output_0` and on."""
    if isinstance(result, torch.Tensor):
        return {"output": result}
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", None) or [f"output_{index}" for index in range(len(result))]
        result = dict(zip(names, result, strict=True))
    entries = result if isinstance(result, Mapping) else getattr(result, "__dict__", {})
    tensors = {str(name): each for name, each in entries.items() if isinstance(each, torch.Tensor)}
    if not tensors:
        raise RefusedError(f"a task needs tensors, and the model gives a {type(result).__name__}")
    return tensors


def check_one_at_a_time(spec: InputSpec, rank: int, task: str) -> None:
    if not spec.shape or len(spec.shape) != rank or not admits(spec.shape[0], 1):
        raise InputError(f"inputs.{spec.name}.shape: {task} needs {rank} dimensions, and a batch of 1")
