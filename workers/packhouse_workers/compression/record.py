"""What the manifest says of single layers. Only the outstanding ones are kept, so that it stays small."""

from collections.abc import Iterable, Mapping

from packhouse_shared.config.schemes import Scheme
from packhouse_shared.details import WeightRecord
from packhouse_workers.compression.stored import Stored
from packhouse_workers.compression.weights import Weight

_KEPT = 12


def outstanding_weights(compressed: Iterable[tuple[Weight, Scheme, Stored]]) -> list[WeightRecord]:
    """The largest, and the least exact."""
    rows: dict[str, WeightRecord] = {}
    for weight, scheme, stored in compressed:
        exact = weight.tensor.float()
        error = float(stored.expanded().dist(exact)) / (float(exact.norm()) or 1)
        rows[weight.name] = {
            "name": weight.name,
            "scheme": str(scheme),
            "size_bytes": stored.size_bytes,
            "error": _two_digits(error),
        }
    largest = sorted(rows.values(), key=lambda row: -row["size_bytes"])[:_KEPT]
    least_exact = sorted(rows.values(), key=lambda row: -(row["error"] or 0))[:_KEPT]
    return list({row["name"]: row for row in (*largest, *least_exact)}.values())


def largest_shares(errors: Mapping[str, float]) -> dict[str, float | None]:
    total = sum(errors.values()) or 1
    return _largest({name: round(error / total, 3) for name, error in errors.items()})


def largest_errors(errors: Mapping[str, float]) -> dict[str, float | None]:
    return _largest({name: _two_digits(error) for name, error in errors.items()})


def _largest(figures: Mapping[str, float]) -> dict[str, float | None]:
    return dict(sorted(figures.items(), key=lambda pair: -pair[1])[:_KEPT])


def _two_digits(error: float) -> float:
    return float(f"{error:.2g}")
