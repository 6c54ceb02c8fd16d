"""Many clients at once. They use bare sockets, so that the cores go to the server and not to its clients."""

import asyncio
import gc
import json
import os
import re
import time
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Load:
    """`seconds` is sorted."""

    seconds: list[float]
    elapsed: float
    bodies: list[bytes]

    def ms(self, share):
        return 1000 * self.seconds[int(share * (len(self.seconds) - 1))]

    def __str__(self):
        rate = len(self.seconds) / self.elapsed
        return f"p50 {self.ms(0.5):.1f} ms, p99 {self.ms(0.99):.1f} ms, {rate:.0f} a second"


def send(url, token, requests, clients):
    """`requests` are (method, path, body). Each client sends its next as soon as it has an answer."""
    address, pending = urlsplit(url), iter(requests)
    seconds, bodies = [], []

    async def client():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for method, path, body in pending:
            content = json.dumps(body) if body else ""
            started = time.perf_counter()
            writer.write(
                f"{method} {path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"
                f"Idempotency-Key: {os.urandom(16).hex()}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            bodies.append(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
            seconds.append(time.perf_counter() - started)
            assert head.startswith(b"HTTP/1.1 2"), head + bodies[-1]
        writer.close()

    async def together():
        await asyncio.gather(*(client() for _ in range(clients)))

    # A collection here stalls every client at once, for long enough to pass for the server's p99.
    gc.disable()
    started = time.perf_counter()
    try:
        asyncio.run(together())
    finally:
        gc.enable()
    return Load(sorted(seconds), time.perf_counter() - started, bodies)
