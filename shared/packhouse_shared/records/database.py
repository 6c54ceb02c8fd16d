"""Connections and transactions that behave alike on SQLite and Postgres."""

import functools
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Double, Row, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from packhouse_shared.errors import MachineError
from packhouse_shared.settings.service import ServiceSettings

SQLITE_FILE = "records.sqlite"

# A row with any columns.
Record = Row[*tuple[Any, ...]]


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


# Seconds since 1970 on the database's clock, so that machines need not agree on the time.
NOW = _Now()


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


@functools.cache
def _insert(postgres: bool, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if postgres else sqlite.insert(table)


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return _insert(is_postgres(connection), table)


class Database:
    def __init__(self, settings: ServiceSettings) -> None:
        self._writer: AbstractContextManager[Any]
        if settings.database_url:
            self._engine = create_engine(
                make_url(settings.database_url.get_secret_value()).set(drivername="postgresql+psycopg"),
                isolation_level="AUTOCOMMIT",
                pool_size=settings.database_connections,
                max_overflow=0,
                pool_timeout=10,
                connect_args={
                    "connect_timeout": 3,
                    "keepalives_idle": 10,
                    "tcp_user_timeout": 15_000,
                    # A frozen process must not keep its locks.
                    "options": "-c idle_in_transaction_session_timeout=5s",
                },
            )
            self._begin, self._writer = "BEGIN", nullcontext()
        else:
            settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
            _make_private(settings.data_dir / SQLITE_FILE)
            self._engine = create_engine(
                make_url("sqlite://").set(database=str(settings.data_dir / SQLITE_FILE)),
                isolation_level="AUTOCOMMIT",
                pool_size=settings.database_connections,
                connect_args={"timeout": 30},
            )
            event.listen(self._engine, "connect", _configure_sqlite)
            # SQLite waits for its write lock by sleeping; threads queue faster on a lock of ours.
            self._begin, self._writer = "BEGIN IMMEDIATE", threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Each statement stands alone."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.TimeoutError as error:
            raise MachineError("the database is too busy") from error
        except exc.DBAPIError as error:
            unreadable = type(error.orig) is sqlite3.DatabaseError
            if unreadable or error.connection_invalidated or isinstance(error, exc.OperationalError):
                reason = str(error.orig).partition("\n")[0]
                raise MachineError(f"the database is unavailable: {reason}") from error
            raise

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writer, self._transaction(self._begin) as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Sees one moment, for as long as needed, and blocks no writer."""
        postgres = self._engine.dialect.name == "postgresql"
        with self._transaction(
            "BEGIN ISOLATION LEVEL REPEATABLE READ" if postgres else "BEGIN"
        ) as connection:
            allow_pauses(connection)
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self.read() as connection, connection.begin():
            connection.exec_driver_sql(begin)
            yield connection

    def check(self) -> None:
        with self.read() as connection:
            connection.exec_driver_sql("SELECT 1")

    def close(self) -> None:
        self._engine.dispose()


def allow_pauses(connection: Connection) -> None:
    """Lets this transaction wait on something else, such as the store."""
    if is_postgres(connection):
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def _make_private(file: Path) -> None:
    """The records hold the signing key, and their folder may be open to all. SQLite's logs copy this mode."""
    if not file.exists():
        file.touch(0o600)
    elif file.stat().st_mode & 0o007 and file.stat().st_uid == os.geteuid():
        file.chmod(0o600)


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")
