"""Counters and histograms for the whole fleet."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import Connection, Insert, Row, select

from packhouse_shared.records.database import upsert
from packhouse_shared.records.tables import totals

Metric = Literal["stage_seconds", "wait_seconds", "builds", "reuse", "faults"]

# Stored rows refer to these by position.
BUCKET_SECONDS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


class Tally:
    """What one transaction adds. It is saved last, as other builds wait for the same rows."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str, int], list[float]] = defaultdict(list)

    def add(self, metric: Metric, label: str, seconds: float = 0.0) -> None:
        self._values[metric, label, bisect.bisect_left(BUCKET_SECONDS, seconds)].append(seconds)

    def save(self, connection: Connection) -> None:
        # In one order everywhere, so that two transactions can't deadlock.
        rows = [
            {"metric": metric, "label": label, "bucket": bucket, "count": len(values), "sum": sum(values)}
            for (metric, label, bucket), values in sorted(self._values.items())
        ]
        if rows:
            connection.execute(_adding(upsert(connection, totals)), rows)


@functools.cache
def _adding(new: Any) -> Insert:
    added = {name: totals.c[name] + new.excluded[name] for name in ("count", "sum")}
    statement: Insert = new.on_conflict_do_update(index_elements=totals.primary_key, set_=added)
    return statement


def read(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(
        select(totals, totals.c.count.label("observations")).order_by(*totals.primary_key)
    ).all()
