"""Turns images, sounds and texts into a method's inputs, and their labels into class numbers."""

from collections.abc import Sequence

import torch

from packhouse_shared.config.sample_files import Item
from packhouse_shared.config.samples import batch_size
from packhouse_shared.errors import InputError, PackhouseError
from packhouse_shared.interface import Dimension, Range
from packhouse_workers.ir.places import summary
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.sources.samples.preprocessors import choose_preprocessor


def in_batches(items: Sequence[Item], specs: Sequence[InputSpec]) -> list[list[Item]]:
    """The last is filled up from the start."""
    size = batch_size(specs[0].shape[0]) if specs[0].shape else 1
    return [
        [items[(start + step) % len(items)] for step in range(size)] for start in range(0, len(items), size)
    ]


def preprocess(
    batches: Sequence[Sequence[Item]], model: SourceModel, specs: Sequence[InputSpec]
) -> list[Tensors]:
    preprocessor = choose_preprocessor(batches[0][0].kind, model, specs)
    by_name = {spec.name: spec for spec in specs}

    def row_of(item: Item) -> Tensors:
        try:
            found = preprocessor(item)
        except (PackhouseError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{item.place}: the preprocessor fails: {summary(error)}") from None
        if by_name.keys().isdisjoint(found):
            raise InputError(
                f"the preprocessor gives {', '.join(found)}, but the inputs are {', '.join(by_name)}"
            )
        return {name: tensor for name, tensor in found.items() if name in by_name}

    samples = []
    for batch in batches:
        rows = [row_of(item) for item in batch]
        samples.append({name: _stacked([row[name] for row in rows], by_name[name]) for name in rows[0]})
    return samples


def _stacked(rows: list[torch.Tensor], spec: InputSpec) -> torch.Tensor:
    """Each row is cut or padded to the nearest shape that the input takes."""
    assert spec.shape is not None
    dimensions = spec.shape[1:]
    rows = [row[0] if row.dim() == len(spec.shape) and len(row) == 1 else row for row in rows]
    if any(row.dim() != len(dimensions) for row in rows):
        raise InputError(
            f"the preprocessor gives {spec.name!r} the shape {list(rows[0].shape)}, not {dimensions}"
        )
    shape = [
        _nearest(dimension, max(row.shape[axis] for row in rows)) for axis, dimension in enumerate(dimensions)
    ]
    batch = torch.full([len(rows), *shape], spec.padding_value, dtype=spec.dtype)
    for place, row in zip(batch, rows, strict=True):
        shared = tuple(slice(min(sizes)) for sizes in zip(shape, row.shape, strict=True))
        place[shared] = row[shared]
    return batch


def _nearest(dimension: Dimension, size: int) -> int:
    if isinstance(dimension, Range):
        return min(max(size, dimension.min), dimension.max)
    if isinstance(dimension, list):
        return min((each for each in dimension if each >= size), default=max(dimension))
    return dimension or size
