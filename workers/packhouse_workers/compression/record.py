"""What the manifest says of single layers. Only the outstanding ones are kept, so that it stays small."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch

from packhouse_shared.config.schemes import Scheme
from packhouse_shared.details import WeightRecord
from packhouse_workers.compression.stored import Integers, Stored
from packhouse_workers.compression.weights import Weight
from packhouse_workers.ir.weights import in_rows

_KEPT = 12


def outstanding_weights(compressed: Iterable[tuple[Weight, Scheme, Stored]]) -> list[WeightRecord]:
    """The largest, and the least exact."""
    rows: dict[str, WeightRecord] = {}
    for weight, scheme, stored in compressed:
        rows[weight.name] = {
            "name": weight.name,
            "scheme": str(scheme),
            "size_bytes": stored.size_bytes,
            "error": _two_digits(_relative_error(weight, stored)),
        }
    largest = sorted(rows.values(), key=lambda row: -row["size_bytes"])[:_KEPT]
    least_exact = sorted(rows.values(), key=lambda row: -(row["error"] or 0))[:_KEPT]
    return list({row["name"]: row for row in (*largest, *least_exact)}.values())


def _relative_error(weight: Weight, stored: Stored) -> float:
    if isinstance(stored, Integers) and stored.axis == 0:
        pairs: Iterable[tuple[torch.Tensor, Stored]] = (
            (exact, replace(stored, data=stored.data[rows], scale=stored.scale[rows]))
            for rows, exact in in_rows(weight.tensor)
        )
    else:
        pairs = [(weight.tensor.float(), stored)]
    errors, sizes = zip(*((part.expanded().dist(exact), exact.norm()) for exact, part in pairs), strict=True)
    return math.hypot(*errors) / (math.hypot(*sizes) or 1)


def largest_shares(errors: Mapping[str, float]) -> dict[str, float | None]:
    total = sum(errors.values()) or 1
    return _largest({name: round(error / total, 3) for name, error in errors.items()})


def largest_errors(errors: Mapping[str, float]) -> dict[str, float | None]:
    return _largest({name: _two_digits(error) for name, error in errors.items()})


def _largest(figures: Mapping[str, float]) -> dict[str, float | None]:
    return dict(sorted(figures.items(), key=lambda pair: -pair[1])[:_KEPT])


def _two_digits(error: float) -> float:
    return float(f"{error:.2g}")
