from sqlalchemy import JSON, Column, Double, ForeignKey, Integer, Table, Text

from packhouse_shared.records.tables.base import metadata

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    # How many of its jobs may run at once; null takes the service's setting.
    Column("job_limit", Integer),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, ForeignKey("projects.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("scopes", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
)
