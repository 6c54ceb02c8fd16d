"""A capture's steps for a model with a task."""

from collections.abc import Sequence
from pathlib import Path

import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import locate
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Feature, Interface, Method, Port, Tensor
from packhouse_shared.manifest import Level
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.inputs import SettledMethod, checked_values, settle
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.sources.samples.labels import labels_of_items
from packhouse_workers.tasks import packer_of
from packhouse_workers.tasks.cases import save_cases
from packhouse_workers.tasks.protocol import Packing
from packhouse_workers.verify.runtime import same_ports


class TaskedModel:
    """Making one finishes the model and settles its inputs."""

    def __init__(
        self, source: SourceModel, config: BuildConfig, root: Path, assets: Path, scratch: Path
    ) -> None:
        assert config.task
        samples = locate(root, config.samples_path) if config.samples_path else None
        self._packer = packer_of(config.task.name)(Packing(config, root, source, samples, assets, scratch))
        self.task_class, self._is_stock = self._packer.task_class, samples is None
        self.model = self._packer.finish()
        # The task reads the samples, and has chosen the outputs.
        self.methods = settle(self.model, config.model_copy(update={"samples": None, "outputs": []}), root)

    def add_samples(self) -> None:
        packer = self._packer
        file = packer.describe({method.source.name: method.inputs for method in self.methods})
        self.task = packer.task_class(file, packer.job.assets)
        for method in self.methods:
            specs = {spec.name: spec for spec in method.inputs}
            try:
                method.real_samples = [
                    {name: checked_values(specs[name], sample[name].to(specs[name].dtype)) for name in sample}
                    for sample in packer.tensors(self.task, method.source.name)
                ]
                method.labels = self._labels(method)
            except InputError as error:
                raise InputError(f"samples: {error.message.removeprefix('samples: ')}") from None

    def _labels(self, method: SettledMethod) -> list[dict[str, list[int]]]:
        if method.real_samples and self.task.file.labels:
            batches = [[item] for item in self._packer.items]
            return labels_of_items(batches, self.task.file.labels, method.warnings)
        return [{} for _ in method.real_samples]

    def record(self, out: CaptureFolder, index: CaptureIndex) -> None:
        """Saves the true answers, and the file that apps read."""
        packer, task = self._packer, self.task
        eager = _Eager(self.model, self.methods, index.methods)
        learnt = self.methods[0].learnt
        task.file.examples = packer.examples(task, eager)
        task.file.write(out.assets)
        cases = list(packer.cases(task, eager, learnt))
        save_cases(out, cases, packer.reference, "stock" if self._is_stock else "real")
        texts = task.file.generation or task.file.text
        index.is_stock, index.tokenizer = self._is_stock, texts.tokenizer if texts else None


class _Eager:
    """The finished model in PyTorch, as a `Runtime`."""

    level: Level = "host"

    def __init__(self, model: SourceModel, settled: list[SettledMethod], captured: Sequence[Method]) -> None:
        def ports(tensors: Sequence[Tensor]) -> list[Port]:
            return same_ports(Feature(name=each.name, dtype=each.dtype, shape=each.shape) for each in tensors)

        self._flats = {method.source.name: FlatMethod(model.module, method) for method in settled}
        self.interface = Interface(
            methods=[Method(name=m.name, inputs=ports(m.inputs), outputs=ports(m.outputs)) for m in captured]
        )

    def run(self, method: Method, features: Tensors) -> Tensors:
        results: tuple[torch.Tensor, ...] = self._flats[method.name](*features.values())
        return dict(zip((port.name for port in method.outputs), results, strict=True))

    def reset(self) -> None:
        """It is for methods without state."""

    def warnings(self) -> list[str]:
        return []
