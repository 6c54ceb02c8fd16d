"""Records submissions. Those that arrive during a commit share the next one, which makes a burst cheap."""

import asyncio
from collections.abc import Sequence

from fastapi.concurrency import run_in_threadpool

from packhouse.records.submission import Request, Submitted, submit
from packhouse_shared.errors import MachineError
from packhouse_shared.records.database import Database

_MAX_BATCH = 64


class Intake:
    """For use on the event loop only."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[tuple[Request, asyncio.Future[Submitted]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def record(self, request: Request) -> Submitted:
        future: asyncio.Future[Submitted] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return await asyncio.shield(future)

    async def _write(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
            results = await run_in_threadpool(self._commit, [request for request, _ in batch])
            for (_, future), result in zip(batch, results, strict=True):
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _commit(self, batch: Sequence[Request]) -> Sequence[Submitted | Exception]:
        try:
            with self._database.write() as connection:
                return submit(connection, batch)
        except Exception as error:
            # A machine's fault is everybody's, and clients try again. Any other is one submission's alone.
            if len(batch) == 1 or isinstance(error, MachineError):
                return [error] * len(batch)
        return [result for request in batch for result in self._commit([request])]
