from sqlalchemy import JSON, Column, Double, ForeignKey, Index, Integer, Table, Text, UniqueConstraint

from packhouse_shared.records.tables.base import metadata

# One row for each time that a runner's process attaches.
runners = Table(
    "runners",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False, index=True),
    # The id of the token that attached it. No other may speak for it.
    Column("token", Text, nullable=False),
    Column("introduction", JSON, nullable=False),
    Column("attached_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
)

benchmarks = Table(
    "benchmarks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False),
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), index=True),
    Column("name", Text, nullable=False),
    Column("options", JSON, nullable=False),
    Column("status", Text, nullable=False),
    # Operator timings add up only on one kind of device. The first runner to take them settles which.
    Column("offer", JSON(none_as_null=True)),
    # The device time that its cases have taken.
    Column("spent", Double, nullable=False),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    UniqueConstraint("project", "idempotency_key"),
    Index(None, "project", "status", "id"),
)

# A benchmark's cases or packages. Whatever changes one locks its benchmark's row first.
benchmark_items = Table(
    "benchmark_items",
    metadata,
    Column("benchmark_id", Text, ForeignKey("benchmarks.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    # The kind of device, or the runtime, that a runner must have.
    Column("needs", Text, nullable=False),
    Column("package", Text, index=True),
    Column("work", JSON, nullable=False),
    # queued, leased, done or failed.
    Column("status", Text, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("expected", Double, nullable=False),
    Column("runner_id", Text),
    Column("runner", Text),
    # How many runners were lost while it may have been running.
    Column("faults", Integer, nullable=False),
    Column("result", JSON(none_as_null=True)),
    Index(None, "benchmark_id", "status", "rank"),
)

# The last measurement of each case, by device, version and method.
timings = Table(
    "timings",
    metadata,
    Column("project", Text, ForeignKey("projects.name"), primary_key=True),
    Column("device", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("result", JSON, nullable=False),
)
