"""Brings the tables up to this release, and refuses to run on any others."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from packhouse_shared.errors import MachineError
from packhouse_shared.records.access import DEFAULT_PROJECT, ensure_project
from packhouse_shared.records.database import Database, allow_pauses, is_postgres

_SCRIPTS = str(Path(__file__).with_name("migrations"))
_MIGRATION_LOCK = 0x7061636B01


def revision(connection: Connection) -> str | None:
    found = MigrationContext.configure(connection).get_current_revision()
    if found:
        _require_known(found)
    return found


def _require_known(name: str) -> None:
    if name not in {script.revision for script in ScriptDirectory(_SCRIPTS).walk_revisions()}:
        raise MachineError(f"the records are from a later packhouse (revision {name}); upgrade this one")


def upgrade(connection: Connection, to: str = "head") -> None:
    allow_pauses(connection)
    if is_postgres(connection):
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    revision(connection)
    if to != "head":
        _require_known(to)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", _SCRIPTS.replace("%", "%%"))
    command.upgrade(config, to)


def migrate(database: Database) -> None:
    with database.write() as connection:
        upgrade(connection)
        ensure_project(connection, DEFAULT_PROJECT)


def require_current(database: Database) -> None:
    with database.read() as connection:
        if revision(connection) != ScriptDirectory(_SCRIPTS).get_current_head():
            raise MachineError("the database's tables are missing or out of date; run `packhouse migrate`")
