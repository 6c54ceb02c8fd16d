from sqlalchemy import JSON, Column, Double, ForeignKey, ForeignKeyConstraint, Table, Text

from packhouse_shared.records.tables.base import metadata

apps = Table(
    "apps",
    metadata,
    Column("project", Text, ForeignKey("projects.name"), primary_key=True),
    Column("name", Text, primary_key=True),
    # The selection that its files hold, which may be more than its models need now.
    Column("linked", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

# The version of each model that is in production.
app_models = Table(
    "app_models",
    metadata,
    Column("project", Text, primary_key=True),
    Column("app", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Text, nullable=False),
    # Keeps that build from being collected.
    Column("build_id", Text, ForeignKey("builds.id"), index=True),
    Column("packages", JSON, nullable=False),
    ForeignKeyConstraint(["project", "app"], ["apps.project", "apps.name"], ondelete="CASCADE"),
)

# The builds of the app that are in the field.
app_builds = Table(
    "app_builds",
    metadata,
    Column("project", Text, primary_key=True),
    Column("app", Text, primary_key=True),
    Column("build", Text, primary_key=True),
    Column("facts", JSON, nullable=False),
    # Its selected_operators.yaml.
    Column("operators", Text),
    Column("created_at", Double, nullable=False),
    ForeignKeyConstraint(["project", "app"], ["apps.project", "apps.name"], ondelete="CASCADE"),
)
