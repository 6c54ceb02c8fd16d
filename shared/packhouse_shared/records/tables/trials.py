from sqlalchemy import JSON, Column, Double, ForeignKey, ForeignKeyConstraint, Table, Text

from packhouse_shared.records.tables.base import metadata

# A question that a visitor put to a package.
trials = Table(
    "trials",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("build_id", Text, ForeignKey("builds.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("queue", Text, nullable=False),
    Column("question", JSON, nullable=False),
    # Of its picture or recording.
    Column("sha256", Text),
    Column("status", Text, nullable=False, index=True),
    Column("result", JSON(none_as_null=True)),
    Column("created_at", Double, nullable=False),
    # Unless it has ended by then, no worker came for it, or its worker was lost.
    Column("due_at", Double, nullable=False),
    ForeignKeyConstraint(["project", "sha256"], ["blobs.project", "blobs.sha256"]),
)
