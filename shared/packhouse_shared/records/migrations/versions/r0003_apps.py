"""Apps, their models and their shipped builds."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "apps",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("linked", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name=op.f("fk_apps_project")),
        sa.PrimaryKeyConstraint("project", "name", name=op.f("pk_apps")),
    )
    op.create_table(
        "app_models",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("app", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("build_id", sa.Text(), nullable=True),
        sa.Column("packages", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name=op.f("fk_app_models_build_id")),
        sa.ForeignKeyConstraint(
            ["project", "app"],
            ["apps.project", "apps.name"],
            name=op.f("fk_app_models_project_app"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("project", "app", "name", name=op.f("pk_app_models")),
    )
    op.create_index(op.f("ix_app_models_build_id"), "app_models", ["build_id"])
    op.create_table(
        "app_builds",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("app", sa.Text(), nullable=False),
        sa.Column("build", sa.Text(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("operators", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project", "app"],
            ["apps.project", "apps.name"],
            name=op.f("fk_app_builds_project_app"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("project", "app", "build", name=op.f("pk_app_builds")),
    )
