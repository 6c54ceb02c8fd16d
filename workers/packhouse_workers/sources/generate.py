"""Generates seeded inputs that are valid for the model: ids in range, masks with real padding."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F

from packhouse_workers.ir.tensors import Tensors, is_integral
from packhouse_workers.sources.model import InputSpec

# Uniform noise stays within 1.74 deviations of its mean; normal noise soon passes that.
_BOUNDED_DEVIATIONS = 2.0
_NOISE_SCALES = (1, 4, 16, 64)


def generate_sample(
    inputs: Sequence[InputSpec],
    shapes: Mapping[str, Sequence[int]],
    generator: torch.Generator,
    *,
    padded: bool,
) -> Tensors:
    sample = {
        spec.name: _values(spec, list(shapes[spec.name]), generator, padded).to(spec.dtype) for spec in inputs
    }
    for mask in (spec for spec in inputs if spec.role == "mask"):
        for spec in inputs:
            alike = spec.sequence == mask.sequence and sample[spec.name].shape == sample[mask.name].shape
            if spec.role == "tokens" and alike:
                sample[spec.name].masked_fill_(sample[mask.name] == 0, spec.padding_value)
    return sample


def with_placeholders(inputs: Sequence[InputSpec], sample: Tensors) -> Tensors:
    """Puts them before each text that lacks them, which loses its end."""
    sample = dict(sample)
    for spec in inputs:
        if spec.placeholders is None:
            continue
        (token, count), ids = spec.placeholders, sample[spec.name]
        if not ((ids == token).sum(-1) == count).all():
            sample[spec.name] = F.pad(
                ids.masked_fill(ids == token, spec.padding_value), (count, -count), value=token
            )
            for mask in (each.name for each in inputs if each.role == "mask"):
                sample[mask] = F.pad(sample[mask], (count, -count), value=1)
    return sample


def fit(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Crops or repeats a tensor to another size along each axis."""
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor


def _values(spec: InputSpec, shape: list[int], generator: torch.Generator, padded: bool) -> torch.Tensor:
    assert spec.dtype
    if spec.image:
        return (_picture(shape, generator) * 60 + 120).clamp(0, 255).round()
    if spec.range:
        return _uniform(*spec.range, spec.dtype, shape, generator)
    if spec.example is not None and not spec.example.is_complex() and spec.example.unique().numel() > 1:
        return _like(spec.example, shape, generator)
    if spec.role == "mask":
        kept = _padding_mask(shape, generator) if padded else torch.ones(shape, dtype=torch.bool)
        return kept if spec.example is None or spec.example.any() else ~kept
    if spec.role == "picture":
        return _picture(shape, generator)
    if is_integral(spec.dtype):
        only = 0 if spec.example is None or not spec.example.numel() else int(spec.example.flatten()[0])
        highest = 255 if spec.dtype == torch.uint8 else max(only, 1)
        return _uniform(min(only, 0), highest, spec.dtype, shape, generator)
    if spec.example is not None and spec.example.numel() == 1 and spec.example.any():
        return spec.example.reshape(()) * (0.5 + torch.rand(shape, generator=generator))
    return torch.randn(shape, dtype=spec.dtype if spec.dtype.is_complex else None, generator=generator)


def _uniform(
    low: float, high: float, dtype: torch.dtype, shape: list[int], generator: torch.Generator
) -> torch.Tensor:
    if is_integral(dtype):
        return torch.randint(int(low), int(high) + 1, shape, generator=generator)
    return low + (high - low) * torch.rand(shape, dtype=torch.float64, generator=generator)


def _padding_mask(shape: list[int], generator: torch.Generator) -> torch.Tensor:
    """Each row keeps at least one place, and pads at least one where it can."""
    if not shape or shape[-1] < 2:
        return torch.ones(shape, dtype=torch.bool)
    lengths = torch.randint(max(shape[-1] // 8, 1), shape[-1], (*shape[:-1], 1), generator=generator)
    return torch.arange(shape[-1]) < lengths


def _picture(shape: list[int], generator: torch.Generator) -> torch.Tensor:
    """Noise with detail at several scales, which excites a vision model more like a photograph does."""
    if len(shape) < 3:
        return torch.randn(shape, generator=generator)
    planes, (height, width) = torch.Size(shape[:-2]).numel(), shape[-2:]
    layers = [
        F.interpolate(
            torch.randn(1, planes, -(-height // scale), -(-width // scale), generator=generator),
            size=(height, width),
            mode="bilinear",
        )
        for scale in _NOISE_SCALES
    ]
    return (torch.stack(layers).sum(0) / 1.5).reshape(shape)


def _like(example: torch.Tensor, shape: list[int], generator: torch.Generator) -> torch.Tensor:
    """New values with the range and the kind of structure that the example shows."""
    levels = example.unique()
    low, high = levels[0].item(), levels[-1].item()
    if len(levels) == 2 and (example.numel() > 2 or example.dtype == torch.bool):
        return _like_mask(fit(example, shape), levels, generator)
    if is_integral(example.dtype):
        count, span = torch.Size(shape).numel(), int(high) - int(low) + 1
        # Positions and permutations must stay distinct.
        if len(levels) == example.numel() and count <= span <= 1_000_000:
            return (torch.randperm(span, generator=generator)[:count] + int(low)).reshape(shape)
        return _uniform(low, high, example.dtype, shape, generator)
    values = example.double()
    if not values.isfinite().all():
        return fit(example, shape)
    if (values == values.round()).all():
        return _uniform(low, high, torch.int64, shape, generator)
    mean, deviation = values.mean(), values.std()
    if low >= 0 or (example.numel() >= 32 and (values - mean).abs().max() < _BOUNDED_DEVIATIONS * deviation):
        return _uniform(low, high, example.dtype, shape, generator)
    return mean + deviation * torch.randn(shape, dtype=torch.float64, generator=generator)


def _like_mask(example: torch.Tensor, levels: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    is_high = (example == levels[1]).int()
    steps = is_high.diff(dim=-1)
    if (steps <= 0).all() or (steps >= 0).all():
        kept = _padding_mask(list(example.shape), generator)
        return levels[(kept if (steps <= 0).all() else ~kept).long()]
    return example.flatten()[torch.randperm(example.numel(), generator=generator)].reshape(example.shape)
