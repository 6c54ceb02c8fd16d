"""What the search needs of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.weights import Weight
from packhouse_workers.verify.measure import Measurement

# A scheme for each layer, by its name.
Recipe = Mapping[str, Scheme]


@dataclass
class Sensitivity:
    """An error `e` at [i, j] adds `rows[i] * columns[j] * e²` to the outputs' squared error."""

    rows: torch.Tensor
    columns: torch.Tensor
    # What rounding its layers' inputs to int8 adds.
    inputs: float = 0.0

    def of(self, error: torch.Tensor) -> float:
        return float(self.rows @ (error.flatten(1).square() @ self.columns))

    @staticmethod
    def relative(weight: Weight, factor: float = 1.0) -> "Sensitivity":
        """Where nothing better is known: equal relative errors do equal harm in every layer."""
        flat = weight.tensor.flatten(1).float()
        share = factor / max(float(flat.square().sum()), 1e-30)
        return Sensitivity(torch.ones(len(flat)), torch.full(flat.shape[1:], share))


class Subject(Protocol):
    storage: Storage
    # The corrections that its trials make, and that the package must then have too.
    corrects_bias: bool
    corrects_rounding: bool
    # Its trials are measured on samples that the corrections have not learnt from.
    judges_on_unseen: bool

    @property
    def weights(self) -> Sequence[Sequence[Weight]]:
        """By method."""

    def other_bytes(self) -> int:
        """A first guess at what the package holds besides these weights."""

    def sensitivities(self) -> Mapping[Weight, Sensitivity]: ...

    def measure(self, recipe: Recipe) -> list[Measurement]:
        """Each method on its calibration samples."""
