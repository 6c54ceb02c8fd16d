"""This machine's earlier measurements, by device, version and method."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from packhouse_shared.bench.results import Measurement
from packhouse_shared.errors import MachineError


class History:
    def __init__(self, connection: sqlite3.Connection, device_key: str) -> None:
        self._connection, self._device = connection, device_key

    def known(self) -> dict[str, Measurement]:
        rows = self._connection.execute("SELECT key, result FROM timings WHERE device = ?", (self._device,))
        return {key: Measurement(**json.loads(result)) for key, result in rows}

    def keep(self, key: str, measurement: Measurement) -> None:
        row = (self._device, key, json.dumps(vars(measurement)))
        self._connection.execute("REPLACE INTO timings VALUES (?, ?, ?)", row)


@contextmanager
def open_history(folder: Path, device_key: str) -> Iterator[History]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "timings-1.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS timings (device, key, result, PRIMARY KEY (device, key))"
            )
            yield History(connection, device_key)
    except sqlite3.Error as error:
        raise MachineError(f"{path}: {error}; it holds only earlier timings, and can be deleted") from None
