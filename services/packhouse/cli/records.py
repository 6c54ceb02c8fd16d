"""The service's settings and database, for commands that use them directly."""

from pathlib import Path
from typing import TYPE_CHECKING

from packhouse.cli import extras
from packhouse.cli.paths import require_folder
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.records.database import Database
    from packhouse_shared.settings.service import ServiceSettings


def service_settings(data: Path | None, command: str) -> "ServiceSettings":
    extras.require("server", command)
    from packhouse_shared.settings.service import ServiceSettings

    settings = ServiceSettings(data_dir=data) if data else ServiceSettings()
    require_folder(settings.data_dir)
    return settings


def open_database(settings: "ServiceSettings", *, create: bool = False) -> "Database":
    from packhouse_shared.records import schema
    from packhouse_shared.records.database import SQLITE_FILE, Database

    if not (settings.fleet or create or (settings.data_dir / SQLITE_FILE).exists()):
        raise InputError(f"{settings.data_dir} holds no records; give the service's folder with --data")
    database = Database(settings)
    if not settings.fleet:
        schema.migrate(database)
    schema.require_current(database)
    return database
