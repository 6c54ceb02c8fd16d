"""Every table. Times are seconds since 1970. A change here needs a revision in `migrations/versions`."""

from packhouse_shared.records.tables.access import projects, tokens
from packhouse_shared.records.tables.apps import app_builds, app_models, apps
from packhouse_shared.records.tables.backups import backups
from packhouse_shared.records.tables.base import metadata
from packhouse_shared.records.tables.benchmarks import benchmark_items, benchmarks, runners, timings
from packhouse_shared.records.tables.builds import blobs, builds, entries, files, jobs, requests, totals
from packhouse_shared.records.tables.releases import (
    bundled_models,
    channel_versions,
    model_log,
    model_versions,
    models,
    release_builds,
    releases,
    signing_keys,
    triggers,
)
from packhouse_shared.records.tables.trials import trials
from packhouse_shared.records.tables.webhooks import deliveries, webhooks

__all__ = [
    "app_builds",
    "app_models",
    "apps",
    "backups",
    "benchmark_items",
    "benchmarks",
    "blobs",
    "builds",
    "bundled_models",
    "channel_versions",
    "deliveries",
    "entries",
    "files",
    "jobs",
    "metadata",
    "model_log",
    "model_versions",
    "models",
    "projects",
    "release_builds",
    "releases",
    "requests",
    "runners",
    "signing_keys",
    "timings",
    "tokens",
    "totals",
    "trials",
    "triggers",
    "webhooks",
]
