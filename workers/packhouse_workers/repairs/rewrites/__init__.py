"""Operators written in terms of simpler ones. Each function takes its operator's arguments in schema order."""

from packhouse_workers.repairs.rewrites import arithmetic, indexing, layers, resampling, spellings
from packhouse_workers.repairs.rewrites.registry import REWRITES, Unsuited, require_static

__all__ = [
    "REWRITES",
    "Unsuited",
    "arithmetic",
    "indexing",
    "layers",
    "require_static",
    "resampling",
    "spellings",
]
