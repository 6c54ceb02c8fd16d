"""Compares one output with its reference, over many samples."""

import math
from dataclasses import dataclass, field

import torch

from packhouse_shared.manifest import OutputComparison
from packhouse_workers.ir.tensors import is_integral

MAX_PSNR_DB = 200.0
# Where the reference is infinite or holds a "minus infinity" constant, fp16 can only give a large value.
MASK_MAGNITUDE = 1e30
_LARGE = 1e4


@dataclass
class Comparison:
    method: str
    name: str
    peak: float = 0.0
    # The RMS error of each sample.
    errors: list[float] = field(default_factory=list)
    _cosine: float = 1.0
    _max_error: float = 0.0
    _matching: int = 0
    _compared: int = 0
    _seen: int = 0
    _integral: bool = False
    _problem: str | None = None

    def add(self, reference: torch.Tensor, actual: torch.Tensor) -> None:
        self._seen += reference.numel()
        if actual.shape != reference.shape:
            self._problem = f"has shape {list(actual.shape)} where the model gives {list(reference.shape)}"
        elif is_integral(reference.dtype):
            self._integral = True
            self._matching += int((reference == actual).sum())
            self._compared += reference.numel()
        elif reference.is_complex():
            self._add_floats(torch.view_as_real(reference), torch.view_as_real(actual.to(reference.dtype)))
        else:
            self._add_floats(reference, actual)

    def _add_floats(self, reference: torch.Tensor, actual: torch.Tensor) -> None:
        reference, actual = reference.double(), actual.double()
        masked = reference.abs() >= MASK_MAGNITUDE
        if not (actual[masked] * reference[masked].sign() >= _LARGE).all():
            self._problem = "is small or NaN where the model gives infinity"
        if bad := int((reference.isfinite() & ~actual.isfinite()).sum()):
            self._problem = (
                f"is NaN or infinite in {bad} of {reference.numel()} places where the model's is finite"
            )
        ordinary = ~masked & ~reference.isnan()
        if not ordinary.all():
            reference, actual = reference[ordinary], actual[ordinary]
        if self._problem or not reference.numel():
            return
        error = actual - reference
        self._compared += reference.numel()
        self.peak = max(self.peak, float(reference.abs().max()))
        self.errors.append(float(error.square().mean().sqrt()))
        self._cosine = min(self._cosine, _cosine(reference.flatten(), actual.flatten()))
        self._max_error = max(self._max_error, float(error.abs().max()))

    def result(self) -> OutputComparison:
        result = OutputComparison(method=self.method, name=self.name, problem=self._problem)
        if self._problem:
            return result
        worst = max(self.errors, default=0.0)
        if self._seen and not self._compared:
            result.problem = "is never finite in the model itself, so nothing can be compared"
        elif self._integral:
            result.agreement = self._matching / self._compared if self._compared else 1.0
        elif worst and not self.peak:
            result.problem = f"is up to {self._max_error:.3g} where the model's is always zero"
        else:
            result.psnr_db, result.max_error = psnr_db(self.peak, worst), self._max_error
            result.cosine = self._cosine
        return result


def _cosine(first: torch.Tensor, second: torch.Tensor) -> float:
    if torch.equal(first, second):
        return 1.0
    lengths = float(first.norm() * second.norm())
    return math.floor(1e9 * float(first @ second) / lengths) / 1e9 if 0 < lengths < math.inf else 0.0


def psnr_db(peak: float, rms_error: float) -> float:
    if rms_error == 0:
        return MAX_PSNR_DB
    # Rounded down, so that the figure shown never passes a gate that the true one misses.
    return min(math.floor(2000 * math.log10(peak / rms_error)) / 100, MAX_PSNR_DB)
