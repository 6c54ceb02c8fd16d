from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from packhouse_shared.records.tables.base import metadata

blobs = Table(
    "blobs",
    metadata,
    Column("project", Text, ForeignKey("projects.name"), primary_key=True),
    Column("sha256", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    # False while the store may not hold it: during its first upload or its removal, or once found damaged.
    Column("stored", Boolean, nullable=False),
    Column("touched_at", Double, nullable=False),
)

builds = Table(
    "builds",
    metadata,
    # Ids sort by time of submission.
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("priority", Text, nullable=False),
    Column("config", JSON, nullable=False),
    # The hash of the config and its files until the build ends, so that identical submissions share it.
    Column("active_key", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double, index=True),
    Column("error", JSON(none_as_null=True)),
    Column("manifest", Text),
    # As it was typed, with its comments. Nothing is built from this.
    Column("config_text", Text),
    UniqueConstraint("project", "active_key"),
    # It holds all that a search reads, as the rows are large.
    Index(None, "project", "id", "status", "name", "version"),
    Index(None, "project", "status", "id"),
    Index(None, "project", "name", "id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
    # 0 is the capture; the config's targets follow in order.
    Column("number", Integer, primary_key=True),
    Column("project", Text, nullable=False),
    Column("target", Text),
    Column("queue", Text, nullable=False),
    Column("status", Text, nullable=False),
    # Queued jobs start in order of these two, lowest first.
    Column("tier", Integer, nullable=False),
    Column("rank", Double, nullable=False),
    # Jobs that share this are expected to take as long as each other.
    Column("likeness", Text, nullable=False),
    # Goes up with each claim. A write from any other attempt is refused.
    Column("attempt", Integer, nullable=False),
    Column("faults", Integer, nullable=False),
    Column("worker", Text),
    Column("queued_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    # A running job's lease ends then; a queued job may start from then.
    Column("due_at", Double, nullable=False),
    # How long the work took, if it was done here and succeeded.
    Column("seconds", Double),
    Column("reuse_key", Text),
    Column("reused", Boolean, nullable=False),
    Column("result", Text),
    Index(None, "status", "tier", "rank"),
    Index(None, "project", "reuse_key"),
)
Index(
    "ix_jobs_timed",
    jobs.c.likeness,
    jobs.c.finished_at,
    sqlite_where=jobs.c.seconds.is_not(None),
    postgresql_where=jobs.c.seconds.is_not(None),
)

files = Table(
    "files",
    metadata,
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
    # The number of the job that made it, or -1 for a submitted file.
    Column("job", Integer, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    ForeignKeyConstraint(["project", "sha256"], ["blobs.project", "blobs.sha256"]),
    Index(None, "project", "sha256"),
)

# A build's events and log lines, each numbered from 1.
entries = Table(
    "entries",
    metadata,
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("text", Text, nullable=False),
)

# Idempotency keys.
requests = Table(
    "requests",
    metadata,
    Column("project", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), nullable=False, index=True),
)

# The fleet's counters. They live here so that any API process can report for every worker.
totals = Table(
    "totals",
    metadata,
    Column("metric", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True),
    Column("count", BigInteger, nullable=False),
    Column("sum", Double, nullable=False),
)
