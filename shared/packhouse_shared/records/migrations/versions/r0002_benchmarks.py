"""Runners, benchmarks and their timings."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "runners",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("introduction", sa.JSON(), nullable=False),
        sa.Column("attached_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name=op.f("fk_runners_project")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runners")),
    )
    op.create_index(op.f("ix_runners_project"), "runners", ["project"], unique=False)
    op.create_table(
        "timings",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name=op.f("fk_timings_project")),
        sa.PrimaryKeyConstraint("project", "device", "key", name=op.f("pk_timings")),
    )
    op.create_table(
        "benchmarks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("build_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("offer", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("spent", sa.Double(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["build_id"], ["builds.id"], name=op.f("fk_benchmarks_build_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name=op.f("fk_benchmarks_project")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_benchmarks")),
        sa.UniqueConstraint("project", "idempotency_key", name=op.f("uq_benchmarks_project_idempotency_key")),
    )
    op.create_index(op.f("ix_benchmarks_build_id"), "benchmarks", ["build_id"], unique=False)
    op.create_index(
        op.f("ix_benchmarks_project_status_id"), "benchmarks", ["project", "status", "id"], unique=False
    )
    op.create_table(
        "benchmark_items",
        sa.Column("benchmark_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("needs", sa.Text(), nullable=False),
        sa.Column("package", sa.Text(), nullable=True),
        sa.Column("work", sa.JSON(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("expected", sa.Double(), nullable=False),
        sa.Column("runner_id", sa.Text(), nullable=True),
        sa.Column("runner", sa.Text(), nullable=True),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("result", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["benchmark_id"],
            ["benchmarks.id"],
            name=op.f("fk_benchmark_items_benchmark_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("benchmark_id", "number", name=op.f("pk_benchmark_items")),
    )
    op.create_index(
        op.f("ix_benchmark_items_benchmark_id_status_rank"),
        "benchmark_items",
        ["benchmark_id", "status", "rank"],
        unique=False,
    )
    op.create_index(op.f("ix_benchmark_items_package"), "benchmark_items", ["package"], unique=False)
