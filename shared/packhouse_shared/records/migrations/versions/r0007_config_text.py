"""Keeps a build's config as it was typed, for whoever edits it."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("builds", sa.Column("config_text", sa.Text(), nullable=True))
