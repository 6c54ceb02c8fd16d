"""Operators written with simpler ones. Each function takes its operator's arguments in schema order."""

from packhouse_workers.repairs.rewrites import (
    arithmetic,
    assignment,
    discrete,
    factors,
    indexing,
    layers,
    matrices,
    ordering,
    pooling,
    recurrent,
    resampling,
    special,
    spellings,
)
from packhouse_workers.repairs.rewrites.registry import REWRITES, Unsuited, require_static

__all__ = [
    "REWRITES",
    "Unsuited",
    "arithmetic",
    "assignment",
    "discrete",
    "factors",
    "indexing",
    "layers",
    "matrices",
    "ordering",
    "pooling",
    "recurrent",
    "require_static",
    "resampling",
    "special",
    "spellings",
]
