"""Every table. Times are seconds since 1970. A change here needs a revision in `migrations/versions`."""

from packhouse_shared.records.tables.access import projects, tokens
from packhouse_shared.records.tables.apps import app_builds, app_models, apps
from packhouse_shared.records.tables.base import metadata
from packhouse_shared.records.tables.benchmarks import benchmark_items, benchmarks, runners, timings
from packhouse_shared.records.tables.builds import blobs, builds, entries, files, jobs, requests, totals

__all__ = [
    "app_builds",
    "app_models",
    "apps",
    "benchmark_items",
    "benchmarks",
    "blobs",
    "builds",
    "entries",
    "files",
    "jobs",
    "metadata",
    "projects",
    "requests",
    "runners",
    "timings",
    "tokens",
    "totals",
]
