"""Alembic runs this with the connection that `records.schema` hands it."""

from alembic import context

from packhouse_shared.records.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
