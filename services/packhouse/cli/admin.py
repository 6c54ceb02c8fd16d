"""An operator's commands. They use the records and the store directly, with the service's settings."""

import math
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import extras
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from packhouse_shared.records.database import Database
    from packhouse_shared.settings.service import ServiceSettings

Data = Annotated[Path | None, typer.Option(help="The service's folder. By default PACKHOUSE_DATA_DIR.")]

tokens = typer.Typer(help="Make, list and revoke bearer tokens.", no_args_is_help=True)
projects = typer.Typer(help="List projects, and limit their share of the workers.", no_args_is_help=True)

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def service_settings(data: Path | None, command: str) -> "ServiceSettings":
    extras.require("server", command)
    from packhouse_shared.settings.service import ServiceSettings

    return ServiceSettings(data_dir=data) if data else ServiceSettings()


def choose(typed: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Words from repeated options or a list with commas."""
    from packhouse_shared.documents import suggestion

    words = [re.sub(r"[_ ]", "-", word.strip().lower()) for text in typed for word in text.split(",")]
    for word in filter(None, words):
        if word not in known:
            raise InputError(f"unknown {what} {word!r}; {suggestion(word, known)}")
    return list(dict.fromkeys(filter(None, words)))


def _database(settings: "ServiceSettings", *, create: bool = False) -> "Database":
    from packhouse_shared.records import schema
    from packhouse_shared.records.database import SQLITE_FILE, Database

    if not (settings.fleet or create or (settings.data_dir / SQLITE_FILE).exists()):
        raise InputError(f"{settings.data_dir} holds no records; give the service's folder with --data")
    database = Database(settings)
    if create and not settings.fleet:
        schema.migrate(database)
    schema.require_current(database)
    return database


@contextmanager
def _records(data: Path | None, command: str, *, create: bool = False) -> Iterator["Connection"]:
    with _database(service_settings(data, command), create=create).write() as connection:
        yield connection


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


@tokens.command("create")
def create_token(
    project: Annotated[str, typer.Option(help="Made if it is new.")] = "default",
    scope: Annotated[
        list[str] | None,
        typer.Option(
            "--scope",
            "--scopes",
            help="Of read, build, run-code, runner, release, deliver, admin. By default read,build.",
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="Who or what it is for.")] = "",
    expires: Annotated[str | None, typer.Option(help="Such as 12h or 90d. By default never.")] = None,
    data: Data = None,
) -> None:
    """Print a new token. It is shown only this once."""
    lifetime = re.fullmatch(r"(\d{1,6})\s*([smhd])", (expires or "").strip().lower())
    if expires is not None and not lifetime:
        raise InputError(f"--expires: write a number and one of s, m, h, d, such as 90d, not {expires!r}")
    if not name.isprintable():
        raise InputError("--name: write it on one line")
    extras.require("server", "token")
    from packhouse_shared.records import access

    scopes = choose(scope or [], [known.value for known in access.Scope], "scope") or ["read", "build"]
    seconds = int(lifetime[1]) * _UNIT_SECONDS[lifetime[2]] if lifetime else None
    with _records(data, "token", create=True) as connection:
        token_id, secret = access.create_token(
            connection, project, [*map(access.Scope, scopes)], name, seconds
        )
    print(f"token {token_id} opens {project} with {', '.join(scopes)}", file=sys.stderr)
    print(secret)


@tokens.command("list")
def list_tokens(data: Data = None) -> None:
    """Each token's id, project, scopes, end and name."""
    with _records(data, "token") as connection:
        from packhouse_shared.records import access

        found = access.list_tokens(connection)
    for token in found:
        expiry = f"until {_date(token.expires_at)}" if token.expires_at else "never expires"
        end = f"revoked {_date(token.revoked_at)}" if token.revoked_at else expiry
        print(token.id, token.project, ",".join(token.scopes), end, token.name, sep="\t")


@tokens.command("revoke")
def revoke_token(token_id: Annotated[str, typer.Argument(metavar="ID")], data: Data = None) -> None:
    """Refuse a token from now on. Give its id, or the token itself."""
    with _records(data, "token") as connection:
        from packhouse_shared.records import access

        access.revoke_token(connection, token_id.strip().removeprefix("ph_").partition("_")[0])
    time.sleep(access.REMEMBERED_SECONDS)


@projects.command("list")
def list_projects(data: Data = None) -> None:
    """Each project, and how many of its jobs may run at once."""
    with _records(data, "project") as connection:
        from packhouse_shared.records import access

        found = access.list_projects(connection)
    for project in found:
        print(project.name, "default limit" if project.job_limit is None else project.job_limit, sep="\t")


@projects.command("limit")
def limit_project(
    name: str,
    jobs: Annotated[
        int | None,
        typer.Argument(min=0, max=1_000_000, help="0 pauses it. Left out: PACKHOUSE_PROJECT_JOB_LIMIT."),
    ] = None,
    data: Data = None,
) -> None:
    """Set how many of a project's jobs may run at once."""
    with _records(data, "project") as connection:
        from packhouse_shared.records import access

        access.set_job_limit(connection, name, jobs)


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
    from packhouse_shared.records.retention import collect
    from packhouse_shared.store import open_store

    days = settings.retention_days if retention_days is None else retention_days
    if days is not None and not math.isfinite(days):
        raise InputError("--retention-days: expected a number")
    removed = collect(_database(settings), open_store(settings), days, settings.grace_seconds)
    print(f"removed {removed.builds} builds and {removed.files} files of {removed.size_bytes:,} bytes")


def backup(
    folder: Annotated[Path, typer.Argument(help="Empty, or an earlier backup.")], data: Data = None
) -> None:
    """Copy the records and every stored file. Safe while builds run."""
    settings = service_settings(data, "backup")
    from packhouse_shared.records.backup import back_up
    from packhouse_shared.store import open_store

    copied = back_up(_database(settings), open_store(settings), folder)
    print(f"backed up {copied.builds} builds and {copied.files} files to {folder}")


def restore(folder: Annotated[Path, typer.Argument(help="A backup.")], data: Data = None) -> None:
    """Fill an empty service, embedded or fleet, from a backup."""
    settings = service_settings(data, "restore")
    from packhouse_shared.records.backup import restore
    from packhouse_shared.records.database import Database
    from packhouse_shared.store import open_store

    store = open_store(settings)
    store.create()
    copied = restore(Database(settings), store, folder)
    print(f"restored {copied.builds} builds and {copied.files} files")


def register(app: typer.Typer) -> None:
    app.add_typer(tokens, name="token", rich_help_panel="Operating a server")
    app.add_typer(projects, name="project", rich_help_panel="Operating a server")
    for command in (migrate, gc, backup, restore):
        app.command(rich_help_panel="Operating a server")(command)
