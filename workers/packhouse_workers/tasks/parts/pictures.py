"""Tasks that take one picture."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_shared.task_file import Example, ImageSettings, Picture, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.image_processors import ImageProcessor, find_processor
from packhouse_workers.sources.samples.media import read_image
from packhouse_workers.sources.samples.resizing import prepared_pixels
from packhouse_workers.sources.samples.stock import example_picture
from packhouse_workers.tasks.parts.one_call import OneCallPacker, OneCallTask, check_one_at_a_time


class PictureTask(OneCallTask):
    takes = "image"

    def encode(self, item: Item) -> Tensors:
        assert self.file.image
        pixels = prepared_pixels(read_image(item), self.file.image)
        return {self.file.image.input: torch.from_numpy(pixels.transpose(2, 0, 1).copy())[None].float()}


class PicturePacker(OneCallPacker):
    # Whether all of a picture must reach the model.
    stretches = False

    @staticmethod
    def reads_pictures(source: SourceModel) -> bool:
        return [spec.role for spec in source.methods[0].inputs] == ["picture"] and bool(
            find_processor(source)
        )

    @cached_property
    def processor(self) -> ImageProcessor | None:
        return find_processor(self.source)

    def default_inputs(self, inputs: list[InputSpec]) -> list[InputSpec]:
        if len(inputs) != 1:
            names = ", ".join(spec.name for spec in inputs)
            raise InputError(f"task: {self.options.name} gives a model one picture, not {names}")
        if self.processor:
            spec, image = inputs[0], self.processor.normalization
            spec.image, spec.dtype, spec.example = image, torch.float32, None
            spec.shape = spec.shape or [1, image.channels, *self.processor.size]
        return inputs

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        ((spec, *_),) = inputs.values()
        check_one_at_a_time(spec, 4, self.options.name)
        if not spec.image:
            raise InputError(
                f"inputs.{spec.name}.image: the source doesn't say how it takes pixels; "
                "give `mean` and `std`, or give the module a `preprocess` method"
            )
        height, width = (spec.shape or [])[2:]
        if not (isinstance(height, int) and isinstance(width, int)):
            raise InputError(f"inputs.{spec.name}.shape: {self.options.name} needs one height and one width")
        self._image = spec.image
        settings = ImageSettings(input=spec.name, width=width, height=height, color=spec.image.color)
        if self.processor:
            settings = self.processor.fitted(settings)
        resize = "stretch" if self.stretches else self.options.resize
        if resize == "stretch":
            settings.shortest_side, settings.stretch_to = None, (width, height)
        elif resize or not self.processor:
            settings.shortest_side, settings.stretch_to = resize or max(width, height), None
        if settings.shortest_side and settings.shortest_side < max(width, height):
            raise InputError(f"task.resize: it is less than the input's {max(width, height)} pixels")
        return TaskFile(task=self.options.name, image=settings)

    def example_inputs(self, task: OneCallTask) -> Iterator[tuple[Item, Example]]:
        assert task.file.image
        item = example_picture(self.job.scratch)
        picture = read_image(item)
        rgb = base64.b64encode(picture.tobytes()).decode()
        pixels = np.ascontiguousarray(prepared_pixels(picture, task.file.image))
        yield item, Example(
            picture=Picture(width=picture.width, height=picture.height, rgb=rgb),
            pixels_sha256=hashlib.sha256(pixels.tobytes()).hexdigest(),
            answer={},
        )  # fmt: skip

    def transformers_pipeline(self, task: OneCallTask) -> Any:
        """At the package's size, where the config chose another than the processor's."""
        import transformers

        assert self.processor and task.file.image
        self.reference = "transformers' pipeline"
        processor = self.processor.at_size(task.file.image)
        return transformers.pipeline(
            self.options.name, self.source.module, image_processor=processor, device="cpu"
        )

    def own_results(self, task: OneCallTask, picture: Image.Image) -> Any:
        """What a model without a pipeline gives, on its own `preprocess` where it has one."""
        settings, method = task.file.image, self.source.methods[0]
        assert settings
        if self.processor:
            self.reference = "the model and its own preprocessing"
            pixels = self.processor.process(picture)
        else:
            self.reference = "the model"
            image = self._image
            values = prepared_pixels(picture, settings) * np.array(image.gain) + np.array(image.offset)
            pixels = torch.from_numpy(values).permute(2, 0, 1)[None].float()
        return method.call({method.inputs[0].name: pixels})
