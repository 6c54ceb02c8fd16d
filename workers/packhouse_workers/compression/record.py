"""What the manifest says of single layers. Only the outstanding ones are kept, so that it stays small."""

from collections.abc import Iterable, Mapping
from typing import Any

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.stored import Stored
from packhouse_workers.compression.weights import Weight

_KEPT = 12


def outstanding_weights(compressed: Iterable[tuple[Weight, Scheme, Stored]]) -> list[dict[str, Any]]:
    """The largest, and the least exact. `error` is the stored weight's RMS error over the model's RMS."""
    rows: dict[str, dict[str, Any]] = {}
    for weight, scheme, stored in compressed:
        exact = weight.tensor.float()
        error = float(stored.expanded().dist(exact)) / (float(exact.norm()) or 1)
        rows[weight.name] = {
            "name": weight.name,
            "scheme": str(scheme),
            "size_bytes": stored.size_bytes,
            "error": float(f"{error:.2g}"),
        }
    ranked = (sorted(rows.values(), key=lambda row: -row[key])[:_KEPT] for key in ("size_bytes", "error"))
    return list({row["name"]: row for top in ranked for row in top}.values())


def largest_shares(errors: Mapping[str, float]) -> dict[str, float]:
    total = sum(errors.values()) or 1
    shares = {name: round(error / total, 3) for name, error in errors.items()}
    return dict(sorted(shares.items(), key=lambda pair: -pair[1])[:_KEPT])
