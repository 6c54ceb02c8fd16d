"""Projects, and the tokens that open them."""

import hashlib
import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, or_, select, update

from packhouse_shared.errors import InputError
from packhouse_shared.records.database import NOW, upsert
from packhouse_shared.records.tables import projects, tokens
from packhouse_shared.settings.service import ServiceSettings

DEFAULT_PROJECT = "default"
# How long an API process may go on accepting a token without looking it up again.
REMEMBERED_SECONDS = 0.5


class Scope(StrEnum):
    READ = "read"
    BUILD = "build"
    RUN_CODE = "run-code"
    RUNNER = "runner"
    RELEASE = "release"
    DELIVER = "deliver"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    """Who is asking. `id` is the token's, and is safe to log."""

    id: str
    project: str
    scopes: frozenset[Scope]
    # Scopes that `admin` doesn't bring this caller.
    withheld: frozenset[Scope] = frozenset()

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes or (Scope.ADMIN in self.scopes and scope not in self.withheld)


def ensure_project(connection: Connection, name: str) -> None:
    # The name becomes a folder and part of an object's key.
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name):
        raise InputError(f"{name!r} can't name a project; use up to 63 small letters, digits, - and _")
    connection.execute(upsert(connection, projects).values(name=name).on_conflict_do_nothing())


def set_job_limit(connection: Connection, name: str, limit: int | None) -> None:
    if not connection.execute(
        update(projects).where(projects.c.name == name).values(job_limit=limit)
    ).rowcount:
        raise InputError(f"there is no project {name!r}; `packhouse token create` makes one")


def list_projects(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(select(projects).order_by(projects.c.name)).all()


def hash_token(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def create_token(
    connection: Connection,
    project: str,
    scopes: Collection[Scope],
    name: str = "",
    seconds: float | None = None,
) -> tuple[str, str]:
    """The token's id, and its secret, which is kept nowhere."""
    ensure_project(connection, project)
    token_id = secrets.token_hex(6)
    secret = f"ph_{token_id}_{secrets.token_urlsafe(32)}"
    connection.execute(
        insert(tokens).values(
            id=token_id,
            project=project,
            name=name,
            sha256=hash_token(secret),
            scopes=sorted(set(scopes)),
            created_at=NOW,
            expires_at=None if seconds is None else NOW + seconds,
        )
    )
    return token_id, secret


def revoke_token(connection: Connection, token_id: str) -> None:
    revoke = update(tokens).values(revoked_at=func.coalesce(tokens.c.revoked_at, NOW))
    if not connection.execute(revoke.where(tokens.c.id == token_id)).rowcount:
        raise InputError("no token has that id; `packhouse token list` shows them")


def list_tokens(connection: Connection) -> Sequence[Row[Any]]:
    columns = [column for column in tokens.c if column.name != "sha256"]
    return connection.execute(select(*columns).order_by(tokens.c.created_at)).all()


_ANY_TOKEN = select(tokens.c.id).limit(1)


def is_open(connection: Connection, settings: ServiceSettings) -> bool:
    """Whether no token is needed. Dead tokens count: revoking the last one must not open the service."""
    return not (settings.fleet or settings.token or connection.scalar(_ANY_TOKEN))


_LIVE = select(tokens.c.id, tokens.c.project, tokens.c.scopes).where(
    tokens.c.revoked_at.is_(None), or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > NOW)
)
_LIVE_TOKEN = _LIVE.where(tokens.c.sha256 == bindparam("sha256"))
_LIVE_ID = _LIVE.where(tokens.c.id == bindparam("token"))


def is_live(connection: Connection, token_id: str) -> bool:
    return connection.scalar(_LIVE_ID, {"token": token_id}) is not None


def find_caller(connection: Connection, token_hash: str) -> Caller | None:
    row = connection.execute(_LIVE_TOKEN, {"sha256": token_hash}).first()
    return Caller(row.id, row.project, frozenset(map(Scope, row.scopes))) if row else None
