from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from packhouse_shared.records.tables.base import metadata

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False, index=True),
    # As it was asked for, with the receiver's token.
    Column("spec", JSON, nullable=False),
    Column("secret", Text, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
)

# The outbox, and afterwards the log.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("webhook_id", Text, ForeignKey("webhooks.id", ondelete="CASCADE"), nullable=False),
    Column("message", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("attempts", JSON, nullable=False),
    # Since it was last queued.
    Column("failures", Integer, nullable=False),
    # Goes up with each claim and each redelivery. Only the latest claim decides what comes next.
    Column("claim", Integer, nullable=False),
    # When it is next sent, or when its sender is taken to be lost. Null once it has ended.
    Column("due_at", Double, index=True),
    Column("created_at", Double, nullable=False, index=True),
    Index(None, "webhook_id", "id"),
)
