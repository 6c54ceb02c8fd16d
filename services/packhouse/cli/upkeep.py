"""An operator's commands for the records and the store as a whole."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli.options import Data
from packhouse.cli.output import printable, say
from packhouse.cli.paths import require_existing, require_folder
from packhouse.cli.records import open_database, service_settings
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse.records.backup import Copied


def migrate(data: Data = None) -> None:
    """Create or upgrade the tables, and create the bucket if it is missing."""
    settings = service_settings(data, "migrate")
    from packhouse_shared.records import schema
    from packhouse_shared.records.database import Database
    from packhouse_shared.store import open_store

    schema.migrate(Database(settings))
    open_store(settings).create()
    print("the records and the store are ready")


def gc(
    retention_days: Annotated[
        float | None,
        typer.Option(min=0, help="Remove builds that ended longer ago. By default PACKHOUSE_RETENTION_DAYS."),
    ] = None,
    data: Data = None,
) -> None:
    """Remove old builds, and files that nothing refers to. Safe while builds run."""
    settings = service_settings(data, "gc")
    from packhouse.records.retention import collect
    from packhouse_shared.store import open_store
    from packhouse_shared.units import size_text

    days = settings.retention_days if retention_days is None else retention_days
    if days is not None and not math.isfinite(days):
        raise InputError("--retention-days: expected a number")
    removed = collect(open_database(settings), open_store(settings), days, settings.grace_seconds)
    print(f"removed {removed.builds} builds and {removed.files} files of {size_text(removed.size_bytes)}")


def backup(
    folder: Annotated[Path, typer.Argument(help="Empty, or an earlier backup of this service.")],
    data: Data = None,
) -> None:
    """Copy the records and every stored file. Safe while builds run."""
    require_folder(folder)
    settings = service_settings(data, "backup")
    from packhouse.records.backup import back_up
    from packhouse_shared.store import open_store

    copied = back_up(open_database(settings), open_store(settings), folder)
    print(f"backed up {copied.builds} builds and {copied.files} files to {folder}")
    if copied.mended:
        print(f"mended {copied.mended} damaged copies")
    _name_lost(copied, "the service")


def restore(folder: Annotated[Path, typer.Argument(help="A backup.")], data: Data = None) -> None:
    """Fill an empty service, embedded or fleet, from a backup."""
    require_existing(folder)
    settings = service_settings(data, "restore")
    from packhouse.records.backup import restore
    from packhouse_shared.records.database import Database
    from packhouse_shared.store import open_store

    store = open_store(settings)
    store.create()
    copied = restore(Database(settings), store, folder)
    print(f"restored {copied.builds} builds and {copied.files} files")
    _name_lost(copied, "the backup")


def _name_lost(copied: "Copied", where: str) -> None:
    for line in copied.lost:
        say(f"error: {printable(line)} is damaged or missing in {where}")
    if copied.lost:
        say("All else was copied. Submitting a build again stores its files again.")
        raise typer.Exit(1)
