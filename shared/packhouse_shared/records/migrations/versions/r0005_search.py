"""Lets a search of builds read one index, and none of their rows."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_index(
        op.f("ix_builds_project_id_status_name_version"),
        "builds",
        ["project", "id", "status", "name", "version"],
        unique=False,
    )
    op.drop_index(op.f("ix_builds_project_id"), "builds")
