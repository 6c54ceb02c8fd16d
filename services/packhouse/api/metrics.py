"""Prometheus metrics. They come from the records, so every API process gives the whole fleet's."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Row

from packhouse_shared.records import queue, totals
from packhouse_shared.records.database import Database

# The name, label and description of each total.
_COUNTERS = {
    "builds": ("packhouse_builds", "status", "Builds that have ended."),
    "reuse": ("packhouse_cache_lookups", "result", "Jobs that took an earlier result, and jobs that ran."),
    "faults": ("packhouse_job_faults", "queue", "Attempts lost to a machine fault."),
}
_HISTOGRAMS = {
    "stage_seconds": ("packhouse_stage_seconds", "stage", "How long each stage took."),
    "wait_seconds": ("packhouse_queue_wait_seconds", "queue", "How long jobs waited for a worker."),
}


class FleetMetrics(Collector):
    def __init__(self, database: Database) -> None:
        with database.read() as connection:
            self._depths = {(row.queue, row.status): row for row in queue.depths(connection)}
            self._totals = totals.read(connection)

    def collect(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily("packhouse_queue_depth", "Jobs that wait.", labels=["queue"])
        age = GaugeMetricFamily("packhouse_queue_age_seconds", "The longest wait so far.", labels=["queue"])
        running = GaugeMetricFamily("packhouse_jobs_running", "Jobs that a worker holds.", labels=["queue"])
        for name in queue.QUEUES:
            waiting, held = self._depths.get((name, "queued")), self._depths.get((name, "running"))
            depth.add_metric([name], waiting.jobs if waiting else 0)
            age.add_metric([name], waiting.age if waiting else 0)
            running.add_metric([name], held.jobs if held else 0)
        yield from (depth, age, running)

        for metric, (name, label, text) in _COUNTERS.items():
            counter = CounterMetricFamily(name, text, labels=[label])
            for value, rows in self._by_label(metric):
                counter.add_metric([value], sum(row.observations for row in rows))
            yield counter
        for metric, (name, label, text) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(name, text, labels=[label])
            for value, rows in self._by_label(metric):
                buckets = [
                    (str(bound), sum(row.observations for row in rows if row.bucket <= index))
                    for index, bound in enumerate((*map(float, totals.BUCKET_SECONDS), "+Inf"))
                ]
                histogram.add_metric([value], buckets, sum(row.sum for row in rows))
            yield histogram

    def _by_label(self, metric: str) -> Iterator[tuple[str, Sequence[Row[Any]]]]:
        rows = (row for row in self._totals if row.metric == metric)
        return ((label, list(group)) for label, group in groupby(rows, lambda row: row.label))
