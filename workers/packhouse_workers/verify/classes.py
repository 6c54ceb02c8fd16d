"""Compares the classes that an output picks: with the model's, and with the samples' labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from packhouse_shared.config.gates import LARGEST_TOP_K
from packhouse_shared.manifest import OutputComparison


def picked_classes(output: torch.Tensor) -> torch.Tensor | None:
    """An output is a score for each class along its last axis, or the classes themselves."""
    if output.is_floating_point():
        return output.argmax(-1).flatten() if output.shape[-1:] > (1,) else None
    return None if output.is_complex() else output.long().flatten()


@dataclass
class Classes:
    # How often the model's top class came at each place of the package's ranking; the last is the rest.
    _places: dict[bool, torch.Tensor] = field(default_factory=dict)
    _labelled: int = 0
    _right: int = 0
    _right_in_model: int = 0

    def add(self, reference: torch.Tensor, actual: torch.Tensor, real: bool, labels: Sequence[int]) -> None:
        expected, found = picked_classes(reference), picked_classes(actual)
        if expected is None or found is None or reference.shape != actual.shape:
            return
        if reference.is_floating_point() and len(expected):
            scores = actual.reshape(len(expected), -1)
            own = scores.gather(1, expected[:, None])
            # Ties go to the lower index, as argmax has it.
            earlier = torch.arange(scores.shape[1]) < expected[:, None]
            ahead = (~(scores <= own) | ((scores == own) & earlier)).sum(1).clamp(max=LARGEST_TOP_K)
            self._places[real] = ahead.bincount(minlength=LARGEST_TOP_K + 1) + self._places.get(real, 0)
        if len(labels) == len(expected):
            truth = torch.tensor(labels, dtype=torch.int64)
            known = truth >= 0
            self._labelled += int(known.sum())
            self._right += int((found == truth)[known].sum())
            self._right_in_model += int((expected == truth)[known].sum())

    def fill(self, result: OutputComparison) -> None:
        """On generated inputs a model has no opinion, so they count only where there are no real ones."""
        if self._places:
            within = self._places[max(self._places)].cumsum(0).tolist()
            result.topk_agreement = [count / within[-1] for count in within[:-1]]
        if self._labelled:
            result.labelled = self._labelled
            result.accuracy = self._right / self._labelled
            result.source_accuracy = self._right_in_model / self._labelled
