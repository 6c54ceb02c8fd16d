from sqlalchemy import (
    JSON,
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

# Whatever changes a model locks its row first.
models = Table(
    "models",
    metadata,
    Column("project", Text, ForeignKey("projects.name"), primary_key=True),
    Column("name", Text, primary_key=True),
)

# A row is never changed or removed, and keeps its build from being collected.
model_versions = Table(
    "model_versions",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    # Of its line in the log.
    Column("number", Integer, nullable=False),
    Column("build_id", Text, ForeignKey("builds.id"), nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("created_by", Text, nullable=False),
    ForeignKeyConstraint(["project", "name"], ["models.project", "models.name"]),
)

# A channel is a stack of versions, and the one with the highest number is current.
channel_versions = Table(
    "channel_versions",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("number", Integer, nullable=False),
    ForeignKeyConstraint(
        ["project", "name", "version"],
        ["model_versions.project", "model_versions.name", "model_versions.version"],
    ),
)

model_log = Table(
    "model_log",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("action", Text, nullable=False),
    Column("channel", Text),
    Column("version", Text, nullable=False),
    Column("previous", Text),
    Column("by", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("at", Double, nullable=False),
    ForeignKeyConstraint(["project", "name"], ["models.project", "models.name"]),
)

releases = Table(
    "releases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False),
    Column("app", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("published", Boolean, nullable=False),
    Column("request", Text, nullable=False),
    # One for each of the request's models, as its versions and channels stood when it was made.
    Column("build_ids", JSON, nullable=False),
    Column("idempotency_key", Text),
    Column("waiting", Text),
    Column("error", Text),
    Column("verdict", Text),
    Column("lock", Text),
    Column("provenance", Text),
    Column("created_by", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    # When it is next looked at, until it has a verdict.
    Column("due_at", Double, index=True),
    Column("finished_at", Double),
    UniqueConstraint("project", "idempotency_key"),
    Index(None, "project", "app", "id"),
)

# Keeps the builds of a release that is waiting or has passed, so that its lock can always be fetched.
release_builds = Table(
    "release_builds",
    metadata,
    Column("release_id", Text, ForeignKey("releases.id", ondelete="CASCADE"), primary_key=True),
    Column("build_id", Text, ForeignKey("builds.id"), primary_key=True, index=True),
)

# The version of each model that an app build shipped with, and so was written to call.
bundled_models = Table(
    "bundled_models",
    metadata,
    Column("project", Text, primary_key=True),
    Column("app", Text, primary_key=True),
    Column("build", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Text, nullable=False),
    ForeignKeyConstraint(
        ["project", "app", "build"],
        ["app_builds.project", "app_builds.app", "app_builds.build"],
        ondelete="CASCADE",
    ),
)

# Used where the operator gives no key.
signing_keys = Table(
    "signing_keys",
    metadata,
    Column("purpose", Text, primary_key=True),
    Column("seed", Text, nullable=False),
)

triggers = Table(
    "triggers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False, index=True),
    Column("app", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)
