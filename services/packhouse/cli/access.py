"""`packhouse token` and `packhouse project`. They use the records directly, not through a server."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import extras
from packhouse.cli.options import Data, Id, choose
from packhouse.cli.output import say
from packhouse.cli.records import open_database, service_settings
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection


tokens = typer.Typer(name="token", help="Make, list and revoke bearer tokens.", no_args_is_help=True)
projects = typer.Typer(
    name="project", help="List projects, and limit their share of the workers.", no_args_is_help=True
)

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@contextmanager
def _records(data: Path | None, command: str, *, create: bool = False) -> Iterator["Connection"]:
    with open_database(service_settings(data, command), create=create).write() as connection:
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
    say(f"token {token_id} opens {project} with {', '.join(scopes)}")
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
def revoke_token(token_id: Id, data: Data = None) -> None:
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
