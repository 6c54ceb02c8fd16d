"""Chooses the inputs that a method is verified on, and runs the eager model on them."""

import random
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError, PackhouseError
from packhouse_workers.capture.buffers import restoring_buffers
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.inputs import SettledMethod
from packhouse_workers.capture.sizes import Shapes, plan_shapes
from packhouse_workers.ir.folder import SampleInfo
from packhouse_workers.ir.places import Places
from packhouse_workers.ir.tensors import Tensors, is_integral
from packhouse_workers.sources.generate import fit, generate_sample, with_placeholders
from packhouse_workers.sources.samples.labels import FIRST_OUTPUT, Labels
from packhouse_workers.verify.classes import picked_classes

_GENERATED_SAMPLES = 8
_FEWEST_SAMPLES = 4
_MOST_CALIBRATION_SAMPLES = 32


@dataclass
class Sample:
    inputs: Tensors
    outputs: list[torch.Tensor]
    info: SampleInfo


class _TableSizes(TorchDispatchMode):
    """Finds the size of each embedding table that an input indexes directly."""

    def __init__(self, sample: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in sample.items()}
        self.rows: dict[str, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.embedding.default:
            name = self._owners.get(args[1].untyped_storage().data_ptr())
            if name:
                self.rows[name] = min(len(args[0]), self.rows.get(name, len(args[0])))
        return func(*args, **(kwargs or {}))


class Sampler:
    def __init__(self, flat: FlatMethod, method: SettledMethod, seed: int, places: Places) -> None:
        self._flat = flat
        self._method = method
        self._places = places
        self._seed = zlib.crc32(method.source.name.encode(), seed)
        self._shapes = plan_shapes(method.inputs)
        self.warnings: list[str] = []
        self._made_up: list[str] = []
        self._learn_from_real_samples()
        self._learn_index_ranges()

    def example(self) -> Tensors:
        """The inputs to capture with. Running them first shows a config's mistakes in the model's words."""
        generator = torch.Generator().manual_seed(self._seed)
        if self._method.source.episode and self._method.source.episode_is_real:
            sample = next(self._method.source.episode(self._method.inputs, generator))[0]
        else:
            sample = self._draw(0, self._shapes[0], generator)
        with restoring_buffers(self._flat):
            self._run_or_explain(sample)
        return sample

    def samples(self, stateful: bool) -> Iterator[Sample]:
        generator = torch.Generator().manual_seed(self._seed)
        accepted = self._method.accepts_noise
        if self._method.source.episode and not self._method.real_samples:
            for calibration in (True, False):
                steps = self._method.source.episode(self._method.inputs, generator)
                for step, (inputs, outputs) in enumerate(steps):
                    info = SampleInfo(real=self._method.source.episode_is_real, calibration=calibration)
                    info.fresh, info.accepted = not step, accepted and not info.real
                    yield Sample(inputs, outputs, info)
            return
        planned = list(self._plan(generator, stateful))
        dropped = 0
        for calibration in (True, False):
            with restoring_buffers(self._flat):
                fresh = True
                for inputs, info in (each for each in planned if each[1].calibration == calibration):
                    results = self._run_or_explain(inputs) if info.real else self._run_if_valid(inputs)
                    if results is None:
                        dropped += 1
                        continue
                    info.fresh, info.labels = fresh, self._fitting_labels(info.labels, results)
                    info.accepted = accepted
                    yield Sample(inputs, results, info)
                    fresh = not stateful
        if dropped:
            self.warnings.append(
                f"{self._method.source.name} rejected {dropped} of {len(planned)} generated samples; "
                "give `samples`, or a `range` for each input"
            )

    def _plan(self, generator: torch.Generator, stateful: bool) -> Iterator[tuple[Tensors, SampleInfo]]:
        real = self._method.real_samples
        # A stateful model's samples are one recording, which can't be split.
        learnt = 0 if stateful else min(len(real) // 2, _MOST_CALIBRATION_SAMPLES)
        # Drawn at random, as samples often come sorted by class. The first is the example.
        order = [0, *random.Random(self._seed).sample(range(1, len(real)), len(real) - 1)] if real else []
        self._method.learnt, held_out = set(order[:learnt]), sorted(order[learnt:])
        for index, sample in enumerate(real):
            info = SampleInfo(
                real=True,
                calibration=index in self._method.learnt,
                labels=self._method.labels[index],
                made_up=self._made_up,
            )
            yield self._draw(index, self._shapes_like(sample), generator), info
        flexible = len(self._shapes) > 1
        if real and flexible:
            for index, shapes in enumerate(self._shapes):
                resized = self._draw(held_out[-1 - index % len(held_out)], shapes, generator)
                yield resized, SampleInfo(real=True, calibration=False, resized=True)
        if len(real) >= _FEWEST_SAMPLES and learnt:
            return
        if real and not stateful:
            self.warnings.append(f"with only {len(real)} real samples, generated ones like them were added")
        count = _FEWEST_SAMPLES if real else _GENERATED_SAMPLES
        for calibration in (True, False):
            for index in range(max(count // 2, len(self._shapes))):
                shapes = self._shapes[index % len(self._shapes)]
                first = not real and calibration and index == 0
                yield (
                    self._draw(0 if first else None, shapes, generator, padded=index != 1),
                    SampleInfo(real=False, calibration=calibration),
                )

    def _fitting_labels(self, labels: Labels, outputs: list[torch.Tensor]) -> Labels:
        """By the outputs' names. An output takes one label for each class that it picks."""
        by_name, fitting = dict(zip(self._flat.output_names, outputs, strict=True)), {}
        for key, classes in labels.items():
            name = next(iter(by_name)) if key == FIRST_OUTPUT else key
            if name not in by_name:
                raise InputError(f"samples: labels.{key} is for no output; {suggestion(key, by_name)}")
            output, picked = by_name[name], picked_classes(by_name[name])
            is_beyond = output.is_floating_point() and output.dim() and max(classes) >= output.shape[-1]
            unfit = f"labels that aren't one of the classes of {name!r} for each of its rows are ignored"
            if picked is not None and len(picked) == len(classes) and not is_beyond:
                fitting[name] = classes
            elif unfit not in self.warnings:
                self.warnings.append(unfit)
        return fitting

    def _shapes_like(self, sample: Tensors) -> Shapes:
        """The sample's own shapes, with the same flexible sizes in the inputs that it lacks."""
        specs = self._method.inputs
        sizes = {
            str(dimension): size
            for spec in specs
            if spec.name in sample
            for dimension, size in zip(spec.shape or (), sample[spec.name].shape, strict=True)
        }
        return {
            spec.name: list(sample[spec.name].shape)
            if spec.name in sample
            else [
                sizes.get(str(d), size)
                for d, size in zip(spec.shape or (), self._shapes[0][spec.name], strict=True)
            ]
            for spec in specs
        }

    def _draw(
        self, index: int | None, shapes: Shapes, generator: torch.Generator, padded: bool = True
    ) -> Tensors:
        """Real sample `index` or the example, completed by generated values; all generated for None."""
        specs, real = self._method.inputs, self._method.real_samples
        if index is None:
            known = {}
        else:
            examples = {s.name: s.example for s in specs if s.example is not None}
            numbers = {s.name: examples[s.name] for s in specs if s.role == "number" and s.name in examples}
            known = numbers | real[index] if real else examples
        sample = generate_sample(specs, shapes, generator, padded=padded and not known)
        if self._method.source.complete and not known:
            sample = self._method.source.complete(sample, generator)
        sample |= {name: fit(tensor, shapes[name]).clone() for name, tensor in known.items()}
        return with_placeholders(specs, sample)

    def _run(self, inputs: Tensors) -> list[torch.Tensor]:
        # Copies, as a model may write to its inputs, or return a buffer that it later changes.
        return [output.clone() for output in self._flat(*(tensor.clone() for tensor in inputs.values()))]

    def _run_or_explain(self, inputs: Tensors) -> list[torch.Tensor]:
        try:
            return self._run(inputs)
        except (PackhouseError, MemoryError):
            raise
        except Exception as error:
            given = ", ".join(
                f"{name} {str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
                for name, tensor in inputs.items()
            )
            raise InputError(
                f"inputs: the model itself fails on {given}", [self._places.cause(error)]
            ) from None

    def _run_if_valid(self, inputs: Tensors) -> list[torch.Tensor] | None:
        """Failing on a size is the config's mistake; failing on generated values is not."""
        if {name: list(tensor.shape) for name, tensor in inputs.items()} != self._shapes[0]:
            return self._run_or_explain(inputs)
        try:
            return self._run(inputs)
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return None

    def _learn_from_real_samples(self) -> None:
        real = self._method.real_samples
        for spec in self._method.inputs:
            if real and spec.name in real[0]:
                spec.example = real[0][spec.name]
            elif real and spec.role != "mask" and spec.example is None:
                self._made_up.append(spec.name)
                self.warnings.append(f"the samples have no {spec.name!r}, so its values are generated")

    def _learn_index_ranges(self) -> None:
        unknown = [
            spec
            for spec in self._method.inputs
            if spec.dtype and is_integral(spec.dtype) and spec.role == "values" and not spec.range
        ]
        if not unknown:
            return
        sample = self._draw(0, self._shapes[0], torch.Generator().manual_seed(self._seed))
        # `example` reports a failure of the model.
        with restoring_buffers(self._flat), _TableSizes(sample) as tables, suppress(Exception):
            self._flat(*sample.values())
        for spec in unknown:
            if spec.name in tables.rows:
                spec.range = (0, tables.rows[spec.name] - 1)
